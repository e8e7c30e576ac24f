"""A tool whose effects can be counted, and models that call it."""

from handrail import Toolbox, ToolError, Transcript
from handrail.testing import Scripted
from tests.run.bank import calling

DECLINED, NOT_FOUND, LOST = 13, 44, 66


def add_refund(box, paid=None, **options):
    """Register `refund`, and return the list of what it has paid. Three amounts go wrong."""
    paid = [] if paid is None else paid

    @box.tool(**options)
    def refund(cents: int, order: str = "A") -> str:
        if cents == DECLINED:
            raise ToolError("Declined.", executed="no")
        if cents == NOT_FOUND:
            raise ToolError("Not found.")
        paid.append(cents)
        if cents == LOST:
            raise ConnectionError
        return f"refunded {cents}"

    return paid


def desk(journal, paid=None, approver=None, **options):
    box = Toolbox(journal=journal, approver=approver)
    return box, add_refund(box, paid, **options)


def refunding(*amounts):
    """A model that asks for these refunds in one reply, and then answers."""
    return Scripted([calling(*(("refund", {"cents": cents}) for cents in amounts)), "Done."])


def done():
    return Scripted(["Done."])


def saved(transcript):
    return Transcript.from_json(transcript.to_json())


def told(result):
    """What the model was told of each call."""
    return [message.content for message in result.transcript.messages if message.role == "tool"]


def over(limit):
    return lambda args: args["cents"] > limit
