import json_repair


def parser(model):
    strict = model.model_config.get("strict", False)
    return lambda text: model.model_validate(json_repair.loads(text, strict=strict))
