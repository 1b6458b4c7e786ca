"""A tiny GPT-2 with random weights, in Hugging Face's layout, and the same model in plain PyTorch."""

import json

import torch
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer
from torch.nn import functional

TEXT = "The café's tiles sync, exchange and compute.\nEach tile holds 624 KiB — and no more than that!\n" * 2
WIDTH, HEADS, CONTEXT, VOCABULARY = 24, 3, 450, 283
# Its threads would spin for longer than so small a model takes.
torch.set_num_threads(1)


def write_model(folder, layers=1):
    """Returns the weights, by their names in the file."""
    tokenizer = ByteLevelBPETokenizer()
    # With no merges of its bytes, a character beyond ASCII takes several tokens.
    plain = TEXT.encode("ascii", "ignore").decode()
    tokenizer.train_from_iterator([plain], VOCABULARY, show_progress=False, special_tokens=["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": layers, "n_positions": CONTEXT, "vocab_size": VOCABULARY}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "bos_token_id": 0, "eos_token_id": 0} | sizes)
    )

    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    affine = {"ln_f": (WIDTH,)}
    for layer in range(layers):
        affine |= {f"h.{layer}.ln_{n}": (WIDTH,) for n in (1, 2)}
        for name, m, n in ("attn.c_attn", 1, 3), ("attn.c_proj", 1, 1), ("mlp.c_fc", 1, 4), ("mlp.c_proj", 4, 1):
            affine[f"h.{layer}.{name}"] = m * WIDTH, n * WIDTH
    for name, shape in affine.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = torch.Generator().manual_seed(0)
    weights = {
        f"transformer.{name}": 0.3 * torch.randn(shape, generator=random) + ("ln_" in name and "weight" in name)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return weights


def logits_of(weights, tokens):
    """[..., T, VOCABULARY], for tokens[..., T]."""

    def pair(name):
        return weights[f"transformer.{name}.weight"], weights[f"transformer.{name}.bias"]

    def norm(name, x):
        return functional.layer_norm(x, (WIDTH,), *pair(name))

    def linear(name, x):
        weight, bias = pair(name)
        return x @ weight + bias

    tokens, words = torch.as_tensor(tokens), weights["transformer.wte.weight"]
    x = words[tokens] + weights["transformer.wpe.weight"][: tokens.shape[-1]]
    for h in (f"h.{layer}" for layer in range(sum("ln_1.bias" in name for name in weights))):
        x = x + linear(f"{h}.attn.c_proj", causal(linear(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x)), HEADS))
        up = linear(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        x = x + linear(f"{h}.mlp.c_proj", functional.gelu(up, approximate="tanh"))
    return norm("ln_f", x) @ words.T


def causal(qkv, heads):
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(-2, -3) for part in qkv.chunk(3, -1))
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(-2, -3).flatten(-2)


def greedy(weights, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(weights, tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def trained(weights, tokens, steps, batch, length, lr):
    """The losses, and the weights after them."""
    weights, losses = {name: weight.clone().requires_grad_() for name, weight in weights.items()}, []
    optimiser = torch.optim.AdamW(weights.values(), lr, weight_decay=0.0)
    for step in range(steps):
        taken = torch.tensor([tokens[(step * batch * length + i) % len(tokens)] for i in range(batch * length + 1)])
        loss = functional.cross_entropy(logits_of(weights, taken[:-1].view(batch, length)).flatten(0, 1), taken[1:])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        losses.append(loss.item())
    return losses, {name: weight.detach() for name, weight in weights.items()}
