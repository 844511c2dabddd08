"""The name of the default output directory for settings that come from no input file."""

import hashlib
from typing import Any

from pydantic import TypeAdapter

from mpidyn.pipeline.auxiliary_settings import get_directory_name
from mpidyn.pipeline.model_registry import load_model_spec
from mpidyn.settings.common import ModelSettings


def derive_run_name(settings: ModelSettings) -> str:
    """Return the model's name with a digest of the keys that determine the draws.

    A script resumes only if the name is stable, so the digest is of the JSON of version 0.2.0.
    Remove any later key from `tree` while it has its default value.
    """
    if resolve_defaults := load_model_spec(settings.model).resolve_defaults:
        settings = resolve_defaults(settings)
    excluded: dict[str, Any] = {"sampler": {"ess", "max_draws", "first"}}
    excluded |= dict.fromkeys(("checkpoint", "report", "checks", "variant"), True)
    tree = settings.model_dump(mode="json", exclude=excluded)
    tree["sampler"]["kind"] = settings.sampler.preferred_kind
    for sample in (tree, *tree.get("sample", ())):
        if (dust := sample["dust"]) and dust["coefficient"] is None:
            dust["coefficient"] = 2.7  # the default of version 0.2.0
    digest = hashlib.sha256(TypeAdapter(dict).dump_json(tree)).hexdigest()
    return f"{get_directory_name(settings.model)}-{digest[:8]}"
