"""Tools: look up, authorize, check the input, run safely, check the output.

Other packages make calls with `dispatcher_of(box).dispatch(CallRequest(...), waiter)`.
"""

from handrail._tools.context import ApprovalRequest, Caller, Context
from handrail._tools.policy import ToolOptions
from handrail._tools.throttle import Throttle
from handrail._tools.tool import Tool
from handrail._tools.toolbox import CallRequest, Dispatcher, Toolbox, dispatcher_of

__all__ = [
    "ApprovalRequest",
    "CallRequest",
    "Caller",
    "Context",
    "Dispatcher",
    "Throttle",
    "Tool",
    "ToolOptions",
    "Toolbox",
    "dispatcher_of",
]
