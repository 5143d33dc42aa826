"""The jobs of Treasure Data that are no query of the workflow's: loads, saved queries and exports."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

from fanfold.errors import WorkflowError
from fanfold.formats.digdag import needed_secrets
from fanfold.formats.digdag.context import Lowered, Operator, in_order
from fanfold.formats.digdag.operators import jobs, treasure
from fanfold.formats.digdag.operators.templated import has_no_command, templated
from fanfold.formats.digdag.operators.treasure import Table
from fanfold.formats.digdag.operators.yaml_templates import parse_yaml
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import word
from fanfold.formats.digdag.pieces import to_text
from fanfold.formats.digdag.text import Text, is_fixed
from fanfold.formats.fields import one_of
from fanfold.tasks.sql.treasure import Submission, submissions

_CONFIG_SUFFIXES = (".yml", ".yaml")


def lower_td_load(operator: Operator) -> Lowered:
    command, config = operator.command, None
    if isinstance(command, Text) and str(command.parts[-1:] and command.parts[-1]).strip().endswith(_CONFIG_SUFFIXES):
        config = templated(operator, "config", _CONFIG_SUFFIXES)
    elif isinstance(command, Text) and command.parts and not isinstance(command.parts[-1], str):
        config = templated(operator, "config", _CONFIG_SUFFIXES)  # only a run can tell a path from a name
    elif has_no_command(operator) and not (operator.written("config") or operator.written("name")):
        raise WorkflowError("td_load> needs a .yml file, the name of a source, or the key 'config'.", operator.keys.at)
    if has_no_command(operator) and not operator.written("name"):
        needed_secrets.need_named(operator, operator.written("config"))
    elif config and is_fixed(command):
        needed_secrets.need_named(operator, *config.candidates)

    def submission(options: Options) -> Submission:
        revealing = Options(options.keys, options.scope, reveals=True)
        name = options.get("name" if has_no_command(operator) else "td_load>", word)
        if name and not (config and name.endswith(_CONFIG_SUFFIXES)):
            return submissions.saved_load(name, options.find("session_unixtime"))
        if config:
            settings = parse_yaml(revealing.parts(config.find(options)), str(name))
        else:
            settings = revealing.value(revealing.members("config", dict))
        table = options.need("table", Table.parse)
        return submissions.load(table.database or treasure.database(options), table.name, settings)

    return _lower(operator, submission, config.digest if config else operator.digest)


def lower_td_run(operator: Operator) -> Lowered:
    def submission(options: Options) -> Submission:
        query = operator.command if type(operator.command) is int else options.need("td_run>", word)
        return submissions.saved_query(query, options.find("session_unixtime"))

    return _lower(operator, submission, operator.digest, has_rows=True)


def lower_td_result_export(operator: Operator) -> Lowered:
    needed_secrets.need_named(operator, operator.written("result_settings"))

    def submission(options: Options) -> Submission:
        options.need("result_settings", to_text)
        connection = options.need("result_connection", word)
        return submissions.result_export(options.need("job_id", word), connection, treasure.result_settings(options))

    return _lower(operator, submission, operator.digest)


def lower_td_table_export(operator: Operator) -> Lowered:
    file_format = one_of("tsv.gz", "jsonl.gz", "json.gz", "line-json.gz")
    operator.keys.check({"file_format": file_format})
    needed_secrets.need_aws_keys(operator)

    def submission(options: Options) -> Submission:
        def seconds(value: Any) -> int:
            if (text := word(value)).isdigit():
                return int(text)
            time = dt.datetime.fromisoformat(re.sub(r" (?=[+-]\d+$)", "", text))
            return int(time.replace(tzinfo=time.tzinfo or options.frame.session.zone).timestamp())

        table = options.need("table", Table.parse)
        fields = {
            "from": options.need("from", seconds),
            "to": options.need("to", seconds),
            "file_format": options.need("file_format", file_format),
            "bucket": options.need("s3_bucket", word),
            "file_prefix": options.need("s3_path_prefix", word),
            "access_key_id": options.aws_key("access_key_id"),
            "secret_access_key": options.aws_key("secret_access_key"),
            "pool_name": options.get("hive_pool_name", word),
        }
        return submissions.table_export(table.database or treasure.database(options), table.name, fields)

    return _lower(operator, submission, operator.digest)


def _lower(
    operator: Operator, submission: Callable[[Options], Submission], digest: int, *, has_rows: bool = False
) -> Lowered:
    treasure.needs_the_service(operator)

    def plan(options: Options) -> jobs.Query:
        query = jobs.Query(job=jobs.Submitted(treasure.account(options), submission(options)))
        return jobs.with_outputs(query, operator, options) if has_rows else query

    return Lowered(in_order(*jobs.steps(operator, plan, digest)), stores=True)
