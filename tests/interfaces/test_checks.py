from mpidyn.interfaces.checks import Check, format_verdict, select_failed_checks


def create_check(name, p, *causes, sample=""):
    return Check(name, sample, 10.0, 5, p, causes)


def test_threshold_has_bonferroni_correction():
    marginal = create_check("sky", 0.004, "dust")
    assert select_failed_checks([marginal, create_check("heights", 0.5)]) == [marginal]
    assert format_verdict([marginal, *[create_check("heights", 0.5)] * 2]).startswith(
        "The model passes all 3"
    )


def test_verdict_orders_checks_by_p_and_causes_by_rank():
    sentence = format_verdict(
        [
            create_check("sky", 1e-4, "dust", "incompleteness", sample="s1"),
            create_check("heights", 0.3, "binaries"),
            create_check("north against south", 1e-9, "disequilibrium", "dust"),
        ]
    )
    assert "FAILS 2 of 3 checks of the fit (north against south; sky in s1)" in sentence
    assert sentence.endswith("the likely cause is disequilibrium, or else dust or incompleteness")
