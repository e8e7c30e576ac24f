from guardrails import Guard, settings

if settings.rc.enable_metrics is not False:
    raise RuntimeError("guardrails-ai would send metrics; run it through scripts/bench")


def parser(model):
    guard = Guard.for_pydantic(model)

    def parse(text):
        outcome = guard.parse(text, num_reasks=0)
        if not outcome.validation_passed:
            raise ValueError(outcome.error)
        return outcome.validated_output

    return parse
