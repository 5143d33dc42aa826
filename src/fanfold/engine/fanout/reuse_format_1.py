"""Finding an item's record as format 1 stored it: with whole paths, and with credentials known by their order."""

from typing import Any

from fanfold.engine.execution import Execution
from fanfold.journal import Vault
from fanfold.journal.codec import Codec
from fanfold.journal.digests import digest_bytes
from fanfold.plan import Each, Reuse
from fanfold.values import File, Scope, key_bytes, loaded


class Format1:
    def __init__(self, each: Each, reuse: Reuse, run: Execution, scope: Scope) -> None:
        assert run.reuse
        self._each, self._reuse, self._records = each, reuse, run.reuse
        name, body, files = reuse.format_1(scope)
        given = run.journal.vault.given
        inputs = {f"input.{name}": given.get(f"input.{name}", "") for name in run.plan.secret_inputs}
        written = {f"written.{at}": text for at, text in enumerate(dict.fromkeys(run.plan.secrets.values()), 1)}
        self._readings = []
        for secrets in (written | inputs, inputs)[
            not written :
        ]:  # it did not find all the credentials that are found now
            codec, states = run.journal.codec_with(None, Vault(secrets)), []
            for path, content in files.items():
                found = self._records.find_in_format_1(_hash(codec, ["file", name, path]))
                states.append(found[3] if found and found[0] == _hash(codec, content) else _hash(codec, content))
            self._readings.append((codec, _hash(codec, [name, reuse.within(scope)]), _hash(codec, [states, body])))

    def find(self, scope: Scope, nth: int) -> Any:
        item, key = scope[self._each.name], self._each.source.key
        for codec, space, body in self._readings:
            content = codec.pack(loaded(item), 1 << 40, is_private=bool)
            path = item.path.encode(errors="replace") if isinstance(item, File) else None
            name = (key_bytes(key(scope)) if key else path or content) + (b"\0%d" % nth if nth else b"")
            content += codec.pack(scope["index"]) if self._reuse.reads_index else b""
            found = self._records.find_in_format_1(digest_bytes(space + name))
            if found and (found[0] == digest_bytes(body + content) or self._reuse.by_key_alone):
                return found
        return None


def _hash(codec: Codec, value: Any) -> bytes:
    return digest_bytes(codec.pack(loaded(value), 1 << 40, is_private=bool))
