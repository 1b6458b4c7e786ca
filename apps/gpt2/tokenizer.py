"""A model's tokenizer, put together from its files as `AutoTokenizer` of `transformers` 5 does it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import msgspec
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from graphflow.apps.files import InputError
from graphflow.apps.files.hub import Source, check_vocabulary, read_json, reading

_WHOLE, _SETTINGS = "tokenizer.json", "tokenizer_config.json"
#: Older files. They count only if the settings do not list the added tokens.
_ADDED, _SPECIAL, _LISTED = "added_tokens.json", "special_tokens_map.json", "added_tokens_decoder"
#: The classes that take tokenizer.json as it stands. GPT-2's own takes only its vocabulary, merges and added tokens.
_PLAIN_CLASSES = "PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend"
_GPT2_CLASSES = "GPT2Tokenizer", "GPT2TokenizerFast"
#: Special tokens that the vocabulary lacks get their ids in this order.
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
#: The first holds a table of made-up roles or a list of tokens with none, and the second such a list.
_EXTRA, _OLD_EXTRA = "extra_special_tokens", "additional_special_tokens"
_END_OF_TEXT = "<|endoftext|>"
_DEFAULTS = dict.fromkeys(_ROLES[:3], _END_OF_TEXT)
_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"


def read_tokenizer(source: Source, model_settings: dict[str, Any]) -> tuple[Tokenizer, dict[str, Any]]:
    """Also gives its settings, with those of the older files merged in."""
    settings = _read_object(source, _SETTINGS)
    kind = settings.get("tokenizer_class") or model_settings.get("tokenizer_class") or _GPT2_CLASSES[0]
    if kind not in _GPT2_CLASSES + _PLAIN_CLASSES:
        raise _refusal(source, f"the class {kind!r:.60}")
    if "fast_tokenizer_files" in settings or settings.get("init_inputs"):
        raise _refusal(source, "fast_tokenizer_files or init_inputs")
    with reading(f"The tokenizer of {source.name}"):
        settings = _merged(settings, {} if _LISTED in settings else _read_object(source, _SPECIAL))
        stored = _read_whole(source)
        added = _added_tokens(source, settings, stored)
        if kind in _GPT2_CLASSES:
            settings = _DEFAULTS | settings
            tokenizer = _byte_level(source, stored, settings)
        elif stored is not None:
            tokenizer = stored
        else:
            raise InputError(f"{source.name} has no {_WHOLE}, which the class {kind} in its settings calls for.")
        _add_tokens(tokenizer, added, settings)
        if stored is None:
            _keep_template(tokenizer, settings)
        tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))
    # A saved tokenizer may remember these, and would cut a long text short without a word.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, settings


def tokenizer_files(tokenizer: Tokenizer, settings: dict[str, Any], folder: Path) -> dict[str, str]:
    """The text of each file that makes this the tokenizer of a folder, whatever else is in it."""
    added = tokenizer.get_added_tokens_decoder()
    defaults = _DEFAULTS if _END_OF_TEXT in (str(token) for token in added.values() if token.special) else {}
    settings = defaults | settings | {"tokenizer_class": _PLAIN_CLASSES[0]}
    if _LISTED in settings or any((folder / name).exists() for name in (_ADDED, _SPECIAL)):
        settings[_LISTED] = {number: _fields(token) for number, token in sorted(added.items())}
    # A special token's flags are in tokenizer.json, so its text is enough.
    return {_WHOLE: tokenizer.to_str(), _SETTINGS: json.dumps(settings, indent=2, default=str)}


def _refusal(source: Source, feature: str) -> InputError:
    return InputError(
        f"The tokenizer of {source.name} is unsupported: it has {feature}. If its {_WHOLE} is right as it stands, "
        f'give it a {_SETTINGS} of {{"tokenizer_class": "{_PLAIN_CLASSES[0]}"}}.'
    )


def _read_object(source: Source, name: str) -> dict[str, Any]:
    if (path := source.find(name, optional=True)) is None:
        return {}
    with reading(path):
        return {**read_json(path)}


def _read_whole(source: Source) -> Tokenizer | None:
    if (path := source.find(_WHOLE)) is None:
        return None
    with reading(path):
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    check_vocabulary(path, tokenizer.get_vocab(with_added_tokens=False))
    return tokenizer


def _byte_level(source: Source, stored: Tokenizer | None, settings: dict[str, Any]) -> Tokenizer:
    """GPT-2's tokenizer, with no added tokens yet."""
    if stored is None:
        vocabulary, merges = (source.find(name) for name in ("vocab.json", "merges.txt"))
        if not vocabulary or not merges:
            raise InputError(f"{source.name} has no tokenizer: neither {_WHOLE}, nor vocab.json and merges.txt.")
        # The library's own reader skips an entry that it cannot read, and a whole file whose lines end in CR.
        with reading(vocabulary):
            numbers = msgspec.convert(read_json(vocabulary), dict[str, int])
        check_vocabulary(vocabulary, numbers)
        with reading(merges):
            lines = [line for line in merges.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
            pairs = [line.split() for line in lines if not line.startswith("#version")]
            tokenizer = Tokenizer(models.BPE(numbers, msgspec.convert(pairs, list[tuple[str, str]])))
    elif isinstance(stored.model, models.BPE):
        model = json.loads(stored.to_str())["model"]
        tokenizer = Tokenizer(models.BPE(model["vocab"], [tuple(pair) for pair in model["merges"]]))
        tokenizer.post_processor = stored.post_processor
    else:
        raise _refusal(source, f"a {type(stored.model).__name__} model, where GPT-2's class calls for BPE")
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space") or False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _merged(settings: dict[str, Any], older: dict[str, Any]) -> dict[str, Any]:
    """With an older file's special tokens. `_EXTRA` is left with only a table, and `_OLD_EXTRA` with the list."""
    if _OLD_EXTRA in settings and not settings.get(_EXTRA):
        settings[_EXTRA] = settings.pop(_OLD_EXTRA)
    extras = [each.pop(_EXTRA) for each in (settings, older) if _EXTRA in each]
    for key, value in older.items():
        if key in _ROLES or not isinstance(settings.get(key), str):
            settings[key] = _special(value) if isinstance(value, dict) else value
    if extras and not isinstance(extras[-1], dict):
        settings[_OLD_EXTRA] = [token for extra in extras if isinstance(extra, list) for token in extra]
    if settings.get(_OLD_EXTRA):
        settings[_OLD_EXTRA] = [_special(token) for token in settings[_OLD_EXTRA]]
    roles = {role: token for extra in extras if isinstance(extra, dict) for role, token in extra.items()}
    return settings | ({_EXTRA: roles} if roles else {})


def _added_tokens(source: Source, settings: dict[str, Any], stored: Tokenizer | None) -> list[AddedToken]:
    """In the order of their ids."""
    if _LISTED in settings:
        added = {int(number): _token(fields) for number, fields in settings[_LISTED].items()}
    else:
        special, numbers = set(map(str, _special_tokens(settings))), _read_object(source, _ADDED)
        if len(set(numbers.values())) < len(numbers) or not all(isinstance(n, int) for n in numbers.values()):
            raise InputError(f"The {_ADDED} of {source.name} is damaged: each token needs a number of its own.")
        added = {
            number: AddedToken(text, normalized=text not in special, special=text in special)
            for text, number in numbers.items()
        }
        added |= stored.get_added_tokens_decoder() if stored else {}
    return [added[number] for number in sorted(added)]


def _add_tokens(tokenizer: Tokenizer, added: list[AddedToken], settings: dict[str, Any]) -> None:
    """A token that is new takes the next id, whichever id its file gives it."""
    known = {str(token) for token in (*tokenizer.get_added_tokens_decoder().values(), *added)}
    named = set(map(str, _special_tokens(settings | {_OLD_EXTRA: []})))
    tokens = [_special(_fields(token)) if str(token) in named else token for token in added]
    tokens += {repr(token): token for token in _special_tokens(settings) if str(token) not in known}.values()
    tokenizer.add_tokens(tokens)


def _keep_template(tokenizer: Tokenizer, settings: dict[str, Any]) -> None:
    """Nothing here adds special tokens to a text, but a saved folder must still ask for them."""
    ends = ([str(_special(settings[r]))] if settings.get(f"add_{r}") and settings[r] else [] for r in _ROLES[:2])
    before, after = ends
    if before or after:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[*before, "$A", *after],
            special_tokens=[(text, tokenizer.token_to_id(text)) for text in {*before, *after}],
        )


def _special_tokens(settings: dict[str, Any]) -> list[AddedToken]:
    own = [value for key, value in settings.items() if key.endswith("_token") and key not in _ROLES]
    tokens = *map(settings.get, _ROLES), *own, *settings.get(_EXTRA, {}).values(), *(settings.get(_OLD_EXTRA) or [])
    # Such a setting as add_bos_token names no token.
    return [_special(token) for token in tokens if token and not isinstance(token, bool)]


def _special(token: Any) -> AddedToken:
    if isinstance(token, AddedToken):
        return token
    return _token(({"content": token} if isinstance(token, str) else token) | {"special": True})


def _token(fields: dict[str, Any]) -> AddedToken:
    return AddedToken(fields["content"], **{flag: fields[flag] for flag in _FLAGS if flag in fields})


def _fields(token: AddedToken) -> dict[str, Any]:
    return {name: getattr(token, name) for name in ("content", *_FLAGS)}
