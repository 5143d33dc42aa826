"""The BigQuery tasks, through Google's client. A job's properties are declared by their place in BigQuery's API."""

import asyncio
import datetime as dt
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.errors import DataError, Failure
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.databases import Given, need_driver
from fanfold.formats.kestra.tasks.files import in_thread, stored, write_ion
from fanfold.formats.kestra.tasks.query import FETCH_KEYS, fetch_type, polling
from fanfold.formats.kestra.triggers import Lowered
from fanfold.plan import Action, Expr
from fanfold.sources import duck
from fanfold.tasks import Context
from fanfold.tasks.sql import Connection
from fanfold.tasks.sql.drivers.bigquery import BigQuery, finished, rows_of
from fanfold.tasks.sql.drivers.quoting import check_quoting
from fanfold.tasks.sql.pool import Execution
from fanfold.tasks.sql.result import Result
from fanfold.templates import Destination
from fanfold.values import Scope

Fields = Mapping[str, tuple[str, Callable[[Any], Any]]]  # for each property: its dotted place in the API, its parser


def _whole(value: Any) -> str:
    return str(int(to_text(value)))  # the API takes long numbers as text


def _table(value: Any) -> dict[str, str]:
    parts = to_text(value).split(".")
    if len(parts) not in (2, 3) or not all(parts):
        raise ValueError("it is DATASET.TABLE or PROJECT.DATASET.TABLE")
    return dict(zip(("tableId", "datasetId", "projectId"), map(_name, reversed(parts)), strict=False))


def _name(value: Any) -> str:
    """It goes into a request's path, which the client does not encode."""
    if not (text := to_text(value)) or any(mark in text for mark in "/?#%.\\"):
        raise ValueError(f"{text!r} is not the name of a project, dataset or table.")
    return text


def _labels(value: Any) -> dict[str, str]:
    return {name: to_text(label) for name, label in properties.mapping(value).items()}


_WRITING: Fields = {
    "destinationTable": ("destinationTable", _table),
    "writeDisposition": (
        "writeDisposition",
        one_of("WRITE_TRUNCATE", "WRITE_TRUNCATE_DATA", "WRITE_APPEND", "WRITE_EMPTY"),
    ),
    "createDisposition": ("createDisposition", one_of("CREATE_IF_NEEDED", "CREATE_NEVER")),
    "clusteringFields": ("clustering.fields", properties.texts),
    "schemaUpdateOptions": ("schemaUpdateOptions", properties.texts),
    "timePartitioningField": ("timePartitioning.field", to_text),
    "timePartitioningType": ("timePartitioning.type", one_of("DAY", "HOUR", "MONTH", "YEAR")),
}
_QUERY: Fields = {
    **_WRITING,
    "rangePartitioningField": ("rangePartitioning.field", to_text),
    **{
        f"rangePartitioning{end}": (f"rangePartitioning.range.{end.lower()}", _whole)
        for end in ("Start", "End", "Interval")
    },
    "defaultDataset": ("defaultDataset.datasetId", to_text),
    "priority": ("priority", one_of("INTERACTIVE", "BATCH")),
    "useQueryCache": ("useQueryCache", boolean),
    "maximumBytesBilled": ("maximumBytesBilled", _whole),
}
_JOB: Fields = {
    "labels": ("labels", _labels),
    "jobTimeout": ("jobTimeoutMs", lambda value: str(round(units.duration(value) * 1000))),
}
_FORMATS = {"CSV": "CSV", "JSON": "NEWLINE_DELIMITED_JSON", "AVRO": "AVRO", "PARQUET": "PARQUET", "ORC": "ORC"}
_LOAD: Fields = {
    **_WRITING,
    "format": ("sourceFormat", lambda value: _FORMATS[one_of(*_FORMATS)(value)]),
    "autodetect": ("autodetect", boolean),
    "ignoreUnknownValues": ("ignoreUnknownValues", boolean),
    "maxBadRecords": ("maxBadRecords", lambda value: int(_whole(value))),
    "schema": ("schema", properties.mapping),
}
_OF_FORMAT: Mapping[str, Fields] = {
    "csvOptions": {
        "allowJaggedRows": ("allowJaggedRows", boolean),
        "allowQuotedNewLines": ("allowQuotedNewlines", boolean),
        **{name: (name, to_text) for name in ("encoding", "fieldDelimiter", "quote")},
        "skipLeadingRows": ("skipLeadingRows", _whole),
    },
    "avroOptions": {"useAvroLogicalTypes": ("useAvroLogicalTypes", boolean)},
}
_DATASET: Fields = {
    "name": ("datasetReference.datasetId", _name),
    **{name: (name, to_text) for name in ("description", "friendlyName", "location")},
    "defaultTableLifetime": ("defaultTableExpirationMs", _whole),
    "defaultPartitionExpirationMs": ("defaultPartitionExpirationMs", _whole),
    "labels": ("labels", _labels),
}


class _Call:
    """One attempt of a task, on a thread."""

    def __init__(self, given: Given, context: Context) -> None:
        self.given, self.execution = given, Execution()
        self.file = context.new_folder() / "rows.ion" if given.get("fetch") == "STORE" else None
        self.client: Any = None

    def job(self, kind: str, own: Given) -> Given:
        """The configuration, with what Kestra's client fills in."""
        if "destinationTable" in own:
            own = own | {"destinationTable": {"projectId": self.client.project} | own["destinationTable"]}
        if "field" in (partitioning := own.get("timePartitioning", {})):
            own = own | {"timePartitioning": {"type": "DAY"} | partitioning}
        else:
            own = {name: value for name, value in own.items() if name != "timePartitioning"}
        return {kind: own}


def _task(spec: Spec, work: Callable[[_Call, Any], Given], own: Mapping[str, Expr], *keys: str) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        settings = {name: given[name] for name in ("location", "impersonate") if given[name]}
        settings["scopes"] = " ".join(given["scopes"])
        on = Connection(
            "drivers", "", given["key"] or "", given["project"] or "", "", tuple(settings.items()), "bigquery"
        )
        driver, call = BigQuery(on), _Call(given, context)

        def run() -> Given:
            try:
                with closing(driver.connect()) as call.client:
                    return work(call, driver.module)
            except Failure:
                raise
            except Exception as error:
                raise Failure(on.hide(driver.message(error)), kind="sql", retryable=driver.may_pass(error)) from None

        try:
            output = await in_thread(context, run)
        except asyncio.CancelledError:
            await in_thread(context, call.execution.interrupt)
            raise
        return output | {"uri": storage.uri_of(scope, call.file)} if call.file else output

    # Flows often give `bucket` as a default for all of Google's plugins, though no task reads it.
    spec.takes("projectId", "serviceAccount", "impersonatedServiceAccount", "scopes", "location", "bucket", *keys)
    need_driver(spec, "bigquery")
    where = {
        "project": spec.text("projectId"),
        "key": spec.credential("serviceAccount"),
        "impersonate": spec.text("impersonatedServiceAccount"),
        "scopes": spec.setting("scopes", properties.texts, []),
        "location": spec.text("location"),
    }
    return spec.effect(perform, {**own, **where})


def _resource(spec: Spec, fields: Fields) -> Expr:
    renders = {place: spec.setting(key, parser) for key, (place, parser) in fields.items() if key in spec}

    def render(scope: Scope) -> Given:
        resource: Given = {}
        for place, value in renders.items():
            *parents, name = place.split(".")
            inner = resource
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[name] = value(scope)
        return resource

    return render


def query(spec: Spec) -> Action:
    def work(call: _Call, bigquery: Any) -> Given:
        given = call.given
        if given["has_data"]:
            check_quoting(given["sql"], BigQuery.quoting, "BigQuery")
        config = bigquery.QueryJobConfig.from_api_repr(call.job("query", given["query"]) | given["job"])
        with finished(call.client.query(given["sql"], config, job_retry=None), call.execution) as job:
            output: Given = {"jobId": job.job_id}
            if table := job.destination:
                output["destinationTable"] = {
                    "project": table.project,
                    "dataset": table.dataset_id,
                    "table": table.table_id,
                }
            if given["fetch"] == "NONE":
                return output
            rows = rows_of(job)
            rows.rows = (list(map(_as_in_kestra, row)) for row in rows.rows)
            if call.file:
                return output | {"size": write_ion(call.file, duck.records(rows))}
            fetched = Result(nullcontext(rows), None).output()["rows"]
            shaped = {"rows": fetched} if given["fetch"] == "FETCH" else {"row": fetched[0] if fetched else {}}
            return output | shaped | {"size": len(fetched)}

    text = spec.template(spec.need("sql"), "sql", Destination.BIGQUERY_TEXT)
    own = {
        "sql": text.render,
        "fetch": fetch_type(spec),
        "query": _resource(spec, _QUERY),
        "job": _resource(spec, _JOB),
    }
    own["has_data"] = lambda scope: not text.constant
    return _task(spec, work, own, "sql", *FETCH_KEYS, *_QUERY, *_JOB)


def _as_in_kestra(value: Any) -> Any:
    return value.isoformat() + "Z" if isinstance(value, dt.datetime) and not value.tzinfo else value


def trigger(spec: Spec, **common: Any) -> Lowered:
    return polling(spec, query, **common)


def load(spec: Spec) -> Action:
    def start(call: _Call, table: Any, config: Any) -> Any:
        path = Path(call.given["from"].path())
        if size := path.stat().st_size:
            with path.open("rb") as file:
                return call.client.load_table_from_file(file, table, size=size, job_config=config)
        if call.given["fails"]:
            raise DataError("the file to load is empty. To allow that, set failedOnEmpty: false.", kind="sql")
        return None

    own = {"from": stored(spec, "from"), "fails": spec.setting("failedOnEmpty", boolean, True)}
    return _load(spec, start, own, "failedOnEmpty")


def load_from_gcs(spec: Spec) -> Action:
    def start(call: _Call, table: Any, config: Any) -> Any:
        return call.client.load_table_from_uri(call.given["from"], table, job_config=config)

    return _load(spec, start, {"from": spec.setting("from", properties.texts, needed=True)})


def _load(spec: Spec, start: Callable[[_Call, Any, Any], Any], own: dict[str, Expr], *keys: str) -> Action:
    def work(call: _Call, bigquery: Any) -> Given:
        options = call.given["load"]
        resource = call.job("load", options | call.given.get(f"{options['sourceFormat'].lower()}Options", {}))
        table = bigquery.TableReference.from_api_repr(resource["load"]["destinationTable"])
        if (started := start(call, table, bigquery.LoadJobConfig.from_api_repr(resource))) is None:
            return {"rows": 0}
        with finished(started, call.execution) as job:
            return {"jobId": job.job_id, "destinationTable": str(table), "rows": job.output_rows}

    spec.need("destinationTable")
    spec.need("format")
    own |= {key: _resource(spec.part(key).takes(*fields), fields) for key, fields in _OF_FORMAT.items()}
    return _task(spec, work, own | {"load": _resource(spec, _LOAD)}, "from", *keys, *_LOAD, *_OF_FORMAT)


def create_dataset(spec: Spec) -> Action:
    def work(call: _Call, bigquery: Any) -> Given:
        resource, exists = call.given["dataset"], call.given["exists"]
        reference = {"projectId": call.client.project} | resource["datasetReference"]
        wanted = bigquery.Dataset.from_api_repr(resource | {"datasetReference": reference})
        dataset = call.client.create_dataset(wanted, exists_ok=exists != "ERROR")
        if exists == "UPDATE" and (fields := sorted(resource.keys() - {"datasetReference"})):
            dataset = call.client.update_dataset(wanted, fields)
        described = {"friendlyName": dataset.friendly_name, "description": dataset.description}
        return {"dataset": dataset.dataset_id, "project": dataset.project, "location": dataset.location} | described

    spec.need("name")
    exists = spec.setting("ifExists", one_of("ERROR", "UPDATE", "SKIP"), "ERROR")
    return _task(spec, work, {"dataset": _resource(spec, _DATASET), "exists": exists}, "ifExists", *_DATASET)


def delete_dataset(spec: Spec) -> Action:
    def work(call: _Call, bigquery: Any) -> Given:
        call.client.delete_dataset(call.given["name"], delete_contents=call.given["deleteContents"])
        return {"dataset": call.given["name"]}

    own = {
        "name": spec.setting("name", _name, needed=True),
        "deleteContents": spec.setting("deleteContents", boolean, False),
    }
    return _task(spec, work, own, *own)


def delete_table(spec: Spec) -> Action:
    def work(call: _Call, bigquery: Any) -> Given:
        dataset, table = call.given["dataset"], call.given["table"]
        call.client.delete_table(f"{dataset}.{table}")
        return {"projectId": call.client.project, "datasetId": dataset, "table": table}

    own = {key: spec.setting(key, _name, needed=True) for key in ("dataset", "table")}
    return _task(spec, work, own, *own)
