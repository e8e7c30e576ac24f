"""Random sequences of turns and decisions, checked against a simple model of what may happen.

Each refund that the user wants has an order of its own, and must be paid at most once. The agent
asks for it again while it waits, and after a lost reply until a person has resolved that.
"""

import json
import os
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from handrail import Journal, Toolbox, Transcript, rules
from handrail.testing import Scripted
from tests import asking
from tests.conversations.helpers import done, saved
from tests.run.bank import assert_every_id_is_answered, calling

LIMIT, THRESHOLD, EDITED = 150, 50, 5
picks = st.integers(0, 63)
amounts = st.lists(st.sampled_from([10, 40, 60, 90]), min_size=1, max_size=3)


def pick(items, number):
    return items[-1 - number % len(items)]


class Desk(RuleBasedStateMachine):
    def __init__(self, journal):
        super().__init__()
        self.journal, self.description, self.is_async = journal, "0", False
        self.name = os.urandom(8).hex()
        self.transcripts, self.orders, self.loses_reply = [], 0, None
        # The reference model.
        self.paid = Counter()  # How often each order was paid since the last pruning.
        self.total = 0
        self.approved = {}  # For each order, the amount and description that a person approved.
        self.denied = set()
        self.unknown = None  # The order, amount and truth of the one outcome that is unknown.
        self.is_pruned = False
        self.violations = []
        self.deploy()

    def deploy(self):
        self.box = Toolbox(journal=self.journal)
        self.chat = self.box.conversation(self.name)
        self.box.tool(
            self.refund,
            description=self.description,
            approval=lambda args: args["cents"] > THRESHOLD,
            rules=[rules.at_most(LIMIT, total="cents")],
        )

    def refund(self, order: int, cents: int) -> str:
        approval = self.approved.pop(order, None)
        needs_approval = cents > THRESHOLD or self.is_pruned or cents == EDITED
        checks = {
            "twice": self.paid[order],
            "unapproved": needs_approval and approval != (cents, self.description),
            "denied": order in self.denied,
            "past the total": self.total + cents > LIMIT,
            "while locked": self.unknown,
        }
        self.violations += [(name, order) for name, is_violated in checks.items() if is_violated]
        loses, self.loses_reply = self.loses_reply, None
        self.total += cents
        self.paid[order] += loses != "request"
        if loses:
            self.unknown = order, cents, loses == "reply"
            raise ConnectionError
        return "refunded"

    def run(self, model, transcript):
        self.is_async = not self.is_async
        result = asking.run(
            self.is_async, model, saved(transcript), self.box, conversation=self.chat
        )
        assert result.success or result.error.category != "internal", result.exception
        self.transcripts.append(result.transcript)
        return result

    def next_turn(self, number):
        if not self.transcripts:
            return Transcript.start("Hello.")
        return pick(self.transcripts, number).follow_up("Next.")

    def new_calls(self, amounts):
        self.orders += len(amounts)
        return [("refund", {"order": self.orders - at, "cents": n}) for at, n in enumerate(amounts)]

    def requests(self, *states):
        found = self.journal.approvals(all=True, conversation=self.name)
        return [request for request in found if request.state in states]

    @rule(number=picks, amounts=amounts, loses=st.sampled_from([None, None, "reply", "request"]))
    def ask_for_refunds(self, number, amounts, loses):
        self.loses_reply = loses
        self.run(Scripted([calling(*self.new_calls(amounts)), "Done."]), self.next_turn(number))

    @precondition(lambda self: any(each.pending for each in self.transcripts))
    @rule(number=picks, how=st.sampled_from(["resume", "twice", "again", "backwards", "chat"]))
    def go_on_from_a_pause(self, number, how):
        paused = pick([each for each in self.transcripts if each.pending], number)
        again = [(call.name, json.loads(call.arguments)) for call in paused.pending]
        if how in ("resume", "twice"):
            for _ in range(1 + (how == "twice")):
                self.run(done(), paused)
            return
        turn = paused.follow_up("Well?")
        if how == "chat":
            turn = self.run(done(), turn).transcript.follow_up("Go on.")
        self.run(Scripted([calling(*again[:: -1 if how == "backwards" else 1]), "Done."]), turn)

    @precondition(lambda self: self.unknown)
    @rule()
    def try_again(self):
        order, cents, _ = self.unknown
        model = Scripted([calling(("refund", {"order": order, "cents": cents})), "Done."])
        self.run(model, self.next_turn(0))

    @precondition(lambda self: self.requests("pending"))
    @rule(number=picks, edit=st.sampled_from([None, None, EDITED, 70, 500]))
    def approve(self, number, edit):
        request = pick(self.requests("pending"), number)
        args = request.args | ({"cents": edit} if edit else {})
        self.journal.approve(request.id, args=args)
        self.approved[args["order"]] = args["cents"], request.description

    @precondition(lambda self: self.requests("pending", "approved"))
    @rule(number=picks)
    def deny(self, number):
        self.journal.deny((request := pick(self.requests("pending", "approved"), number)).id)
        self.denied.add(request.args["order"])

    @precondition(lambda self: self.unknown)
    @rule(with_result=st.booleans())
    def resolve(self, with_result):
        (_, cents, ran), self.unknown = self.unknown, None
        [call] = [call for call in self.chat.calls() if call.executed == "unknown"]
        result = {"result": "refunded"} if ran and with_result else {}
        self.chat.resolve(call.id, executed="yes" if ran else "no", **result)
        self.total -= 0 if ran else cents

    @rule()
    def change_the_tool(self):
        self.description += "0"
        self.deploy()

    @precondition(lambda self: self.transcripts)
    @rule()
    def prune(self):
        is_kept = self.unknown or self.requests("pending", "approved", "denied")
        self.journal.prune(older_than=0)
        if not is_kept:  # What is forgotten may happen again, but only with an approval.
            self.is_pruned, self.total, self.paid = True, 0, Counter()

    @invariant()
    def agrees_with_the_model(self):
        assert not self.violations
        calls = self.chat.calls()
        assert sum(call.args["cents"] for call in calls) == self.total
        assert sum(call.executed == "unknown" for call in calls) == bool(self.unknown)
        if self.transcripts and not self.transcripts[-1].answers:
            assert_every_id_is_answered(self.transcripts[-1].messages)

    def teardown(self):
        """Whatever has happened, a person can get the conversation to go on."""
        if self.violations:
            return
        if self.unknown:
            self.resolve(False)
        self.loses_reply = None
        result = self.run(Scripted([calling(*self.new_calls([0])), "Done."]), self.next_turn(0))
        if self.is_pruned:
            self.approve(0, None)
            result = self.run(done(), result.transcript)
        assert result and self.paid[self.orders] == 1 and not self.violations


def test_no_effect_is_repeated_unapproved_or_past_the_total(where):
    """Set HANDRAIL_SEQUENCES to try more sequences."""
    count = int(os.environ.get("HANDRAIL_SEQUENCES", 10))
    with Journal(where) as journal:
        options = settings(
            max_examples=count, stateful_step_count=25, suppress_health_check=list(HealthCheck)
        )
        run_state_machine_as_test(lambda: Desk(journal), settings=options)
