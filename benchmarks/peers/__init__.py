"""handrail beside its peers, on the same work. `scripts/bench` runs it.

Each contender lives in its own environment and process (`environments`, `worker`). A module in
`contenders` says how that library does each kind of work; `work`, `replies`, `probes`, `durable`
and `quotes` say what the work is. To move a peer to its newest release:

    echo NAME pydantic | xargs -n1 | uv pip compile --universal --no-header --no-annotate -

and save the output as `pins/NAME.txt`. Beside langgraph, also name langgraph-checkpoint-sqlite,
langgraph-checkpoint-postgres and psycopg[binary].
"""
