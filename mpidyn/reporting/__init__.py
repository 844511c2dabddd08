"""The HTML report, and the plots and tables that do not depend on the model."""
