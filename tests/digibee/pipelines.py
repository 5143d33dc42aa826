"""Short ways to write the steps of a pipeline."""

import json
from typing import Any

from support import write

Step = dict[str, Any]


def connector(name: str, **params: Any) -> Step:
    own = {key: params.pop(key) for key in ("id", "doubleBracesAlias", "accountLabels") if key in params}
    return {"type": "connector", "name": name, "params": params, **own}


def for_each(track: str = "one", **params: Any) -> Step:
    return connector("for-each-connector", onProcess=track, **params)


def generate(value: Any, **params: Any) -> Step:
    text = value if isinstance(value, str) else json.dumps(value)
    return connector("json-generator-connector", json=text, **params)


def log(message: str, **params: Any) -> Step:
    return connector("log-connector", message=message, **params)


def check(condition: str, **params: Any) -> Step:
    return connector("assert-connector-v2", condition=condition, **params)


def throw(text: str = "thrown", **params: Any) -> Step:
    return connector("throw-error-connector", errorMessage=text, **params)


def rest(url: str, **params: Any) -> Step:
    return connector("rest-connector-v2", url=url, **params)


def post(url: str, **params: Any) -> Step:
    return rest(url, **{"operation": "POST", "body": "{{ message.$ }}", **params})


def block(track: str, **params: Any) -> Step:
    return connector("block-execution-connector", onProcess=track, **params)


def do_while(track: str = "one", **params: Any) -> Step:
    return connector("do-while-connector", onProcess=track, **params)


def session(operation: str, *fields: str, **rest: Any) -> Step:
    return {"type": "session-management", "operation": operation, "fields": fields, "sessionType": "LOCAL", **rest}


def choice(*when: dict[str, str], **rest: Any) -> Step:
    return {"type": "choice", "when": when, **rest}


SUCCEED = generate({"success": True})


def pipeline(*start: Step, file: str = "pipeline.json", top: Any = None, **tracks: list[Step]) -> str:
    """Writes it, and gives its path."""
    return write(file, json.dumps({**(top or {}), "flowSpec": {"start": start, **tracks}}, indent=1))


def run(path: str, message: Any = None, policy: str = "reference", **options: Any) -> Any:
    import fanfold

    return fanfold.run(path, {"message": message}, options={"digibee_policy": policy}, **options)


def logged(run: Any) -> list[str]:
    return [line.text for line in run.logs() if line.level in ("info", "warning", "error")]


def untimed(message: Any) -> Any:
    """An error message without its time, once that is seen to be in epoch milliseconds."""
    if isinstance(message, dict) and "timestamp" in message:
        assert 1e12 < message["timestamp"] < 1e13
        return {key: value for key, value in message.items() if key != "timestamp"}
    return message
