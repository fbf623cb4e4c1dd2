"""What the terminal shows of a result."""

from dataclasses import replace

from n3check import CheckResult, Divergence, Report
from n3check.report.text import closing_lines, result_lines, without_repeats

FOUND = Divergence(
    1, 0, "loss", 2.0, 1.0, "Sum.", cause="mean", meaning="Sum.", experiments=("half",)
)


def shown(divergence):
    earlier = [CheckResult("inputs", "pass", ""), CheckResult("losses", "fail", "", FOUND)]
    result = without_repeats(CheckResult("nan", "fail", "", divergence), earlier)
    return "\n".join(result_lines(result))


def test_a_diagnosis_is_spelt_out_once():
    assert shown(FOUND).endswith("cause       mean: see `losses` above.")
    assert "Look here." in shown(replace(FOUND, advice="Look here."))
    for other in (replace(FOUND, cause="other"), replace(FOUND, experiments=("half", "more"))):
        assert "Sum." in shown(other)
        assert "half" in shown(other)


def test_the_pass_follows_the_place_unless_it_is_the_same_word():
    assert "place       loss\n" in shown(replace(FOUND, place="loss", phase="loss"))
    assert "place       bias (update)\n" in shown(replace(FOUND, place="bias", phase="update"))


def test_an_accepted_fault_is_not_called_absent_where_nothing_could_be_told():
    for status, said in (("pass", True), ("error", False)):
        report = Report((CheckResult("losses", status, ""),), {"xfail": {"tf32": False}})
        assert ("accepted, but not found: tf32" in closing_lines(report)) == said
