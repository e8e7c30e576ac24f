def parser(model):
    return model.model_validate_json


def streamer(model):
    from itertools import accumulate

    from pydantic_core import from_json

    def stream(chunks):
        for text in accumulate(chunks):
            value = from_json(text, allow_partial="trailing-strings")
        return model.model_validate(value)

    return stream
