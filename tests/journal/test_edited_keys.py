"""An edit must not change a call's key or its exclusive value."""

import pytest

from handrail import Journal, Toolbox
from handrail._journal.journal import store_of
from handrail._journal.reader import Reader

SENT = {
    "order": "A-500",
    "cents": 500,
    "count": 1,
    "why": "refund",
    "to": ["Ann", "Bo"],
    "cc": "Bo",
}


def refund(order: str, cents: int, count: int, why: str, to: list[str], cc: str) -> str:
    return "paid"


@pytest.mark.parametrize("option", ["key", "exclusive"])
def test_a_request_lists_what_is_quoted_and_no_value_is_made_up(where, option):
    seen = []

    def name(args):
        seen.append(args)
        return f"refund/1/{args['order'].lower()}/{'+'.join(args['to'])}"

    with Journal(where) as journal:
        box = Toolbox(journal=journal)
        box.tool(refund, approval=True, **{option: name})
        [id] = box.call("refund", SENT).meta.approvals
        assert seen == [SENT]
        shown = Reader(store_of(journal)).request(id)
        assert sorted(map(tuple, shown.fixed)) == [("order",), ("to", 0)]
        edit = SENT | {"cents": 400, "count": 2, "why": "scratched", "cc": "Cy"}
        journal.approve(id, args=edit)
        assert box.call("refund", SENT).meta.edited_args == edit


def test_an_edit_that_changes_a_computed_key_never_runs(where):
    with Journal(where) as journal:
        box = Toolbox(journal=journal)
        box.tool(refund, approval=True, key=lambda args: args["order"].encode().hex())
        journal.approve(box.call("refund", SENT).meta.approvals[0], args=SENT | {"order": "B"})
        assert "changed its key" in box.call("refund", SENT).error.message
