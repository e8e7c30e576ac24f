"""The report counts the verdicts of rules, and keeps decisions apart from calls."""

from handrail import Journal, Toolbox, rules
from tests.report.logs import record
from tests.report.test_page import TOOL, chart_labels, page_for
from tests.report.test_summary import logged_to, on_screen, summary_of


def test_verdicts_and_decisions(tmp_path):
    def large(args, context):
        return 10 // args["cents"] > 0 or rules.Review("Large.")

    with Journal(tmp_path / "j.db") as journal, logged_to(log := tmp_path / "log"):
        box = Toolbox(journal=journal)

        @box.tool(rules=[rules.at_most(9), rules.watch(rules.at_most(1)), large])
        def pay(cents: int) -> None: ...

        chat = box.conversation("t1")
        results = [box.call("pay", {"cents": n}, conversation=chat) for n in (1, 2, 0, 50)]
        journal.deny(*results[-1].meta.approvals)
    summary = summary_of(log)
    assert (summary["total"], summary["outcomes"]["succeeded"]) == (4, 2)
    assert [group["operation"] for group in summary["by_name"]] == ["call"]
    assert summary["decisions"] == {"deny": 1}
    assert [
        (r["rule"], r["watched"], *r["verdicts"].values(), r["line"]) for r in summary["rules"]
    ] == [
        ("at_most()", True, 1, 0, 3, 0, 2),
        ("large", False, 2, 1, 0, 1, 3),
        ("at_most()", False, 4, 0, 0, 0, None),
    ]
    shown = " ".join(on_screen(summary).split())
    assert "at_most() (watched) pay 1 0 3 0" in shown and "Decisions deny 1" in shown


def test_the_page_shows_a_rules_name_as_text(tmp_path):
    judged = record(rules=[{"name": TOOL, "verdict": "refuse", "watched": True}])
    page = page_for([judged, record(operation="decision", action="approve")], tmp_path)
    assert "Verdicts of rules" in page and "<td>approve</td>" in page
    assert TOOL not in page and "onerror=top.hit=1&gt; (watched)" in page
    assert "refused" in str(chart_labels(page))


def test_a_log_of_decisions_alone(tmp_path):
    page_for([record(operation="decision", action="resolve")], tmp_path)
    summary = summary_of(tmp_path / "log.jsonl")
    assert (summary["total"], summary["decisions"]) == (0, {"resolve": 1})
