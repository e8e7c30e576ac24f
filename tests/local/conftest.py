"""Nothing here imports the extra before a test that needs it is run."""

import pytest

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "<|start|>assistant:"
)


def tiny_tokenizer(template=CHATML):
    """One token for each byte, and a few longer ones."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    merges = [("Ġ", '"'), ('"', ":"), ('"', ","), ("{", '"'), ('"', "}"), ("Ġ", "Ġ")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|start|>", "<|end|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", chat_template=template
    )


def tiny_model(tokenizer, kind="llama", **settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer) + 5,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        initializer_range=0.5,
        **{"max_position_embeddings": 4096, **settings},
    )
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="session")
def one_thread():
    import torch

    torch.set_num_threads(1)


@pytest.fixture
def babbler(one_thread):
    """Makes a `Local` with random weights: whatever sense its reply has is the grammar's.

    With `wants`, it says that text where the grammar lets it, and then tries to end.
    """
    from handrail.models import Local

    def make(*, wants=None, template=CHATML, config=None, **options):
        tokenizer = tiny_tokenizer(template)
        model = tiny_model(tokenizer, **(config or {}))
        local = Local("babbler", client=(model, tokenizer), **options)
        local.passes = []
        spellings = list(map(local._engine.token_bytes, range(len(tokenizer))))

        def watch(_, inputs, output):
            local.passes.append(inputs[0][0].tolist())
            if wants is not None:
                heard = b"".join(spellings[token] for part in local.passes for token in part)
                left = wants.encode()[len(heard.rpartition(b"assistant:")[2]) :] or b"<|end|>"
                for token, spelling in enumerate(spellings):
                    if left.startswith(spelling):
                        output.logits[0, -1, token] += 1000 * len(spelling)

        model.register_forward_hook(watch)
        return local

    return make


@pytest.fixture
def folder(tmp_path, one_thread):
    tokenizer = tiny_tokenizer()
    tokenizer.save_pretrained(tmp_path)
    tiny_model(tokenizer).save_pretrained(tmp_path)
    return tmp_path
