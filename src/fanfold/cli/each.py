"""`fanfold each`: a fan-out without a workflow file."""

import csv
import os
import re
import shutil
from pathlib import Path
from typing import Any

import click

from fanfold import api
from fanfold.cli import options
from fanfold.cli.display import Display
from fanfold.cli.dry_run import print_dry_run
from fanfold.cli.events import emit
from fanfold.errors import UsageError
from fanfold.values import from_json, type_name

EXAMPLES = options.examples(
    "fanfold each users.csv -j 50 --http 'https://api.example.com/users/{{ item.id }}' -o out.xlsx",
    "fanfold each 'photos/*.png' -- convert '{{ item }}' 'small/{{ item.stem }}.jpg'",
    "fanfold each orders.jsonl --batch 500 --python load.py:insert --retry 3",
    "seq 100 | fanfold each - -- echo 'number {{ item }}'",
)

_READ_OPTIONS = (
    *("format", "encoding", "delimiter", "separator", "skip_rows", "header_rows", "skip_footer", "quotes", "ragged"),
    *("sheet", "path", "min_age", "rows", "subtotals", "hidden"),
)

# The headings of --help. An option that is not listed comes last.
_SECTIONS = {
    "Action (give one, or a command after --)": "--http --python --llm --embed --flow",
    "Options of the action": "--method --header --body --input --trust-data --flows",
    "Language models": "--model --system --schema --attach --max-tokens --mode --budget",
    "Items": "--sql --on --arg --rows --min-age --stream --batch --key --skip --more --max-items",
    "Reading the source": "--format --encoding --delimiter --separator --null --no-header --skip-rows --header-rows "
    "--skip-footer --subtotals --quotes --ragged --sheet --hidden --path",
    "Results": "--output --exact --result --into --into-on --upsert",
    "Concurrency and rate limits": "--concurrency --rate --per --per-concurrency --per-rate --quota --waves",
    "Failures": "--retry --timeout --succeeds-when --split-failed --split-repeats --stop-after --stop-now --tolerate",
    "Reuse and caching": "--reuse --version --depends-on --cache",
    "Workers": "--workers --cluster --setup --max-items-per-worker",
    "Starting and resuming": "--dry-run --sample --resume --fresh --state-store --label",
    "Display": "--quiet --json --live --log-format",
}

# How xargs, GNU parallel and Python's format strings mark the item's place.
_IN_COMMAND = re.compile(r"(?<!\$)\{(?:\d*(?:\.|/|//|/\.)?|[#%]|(?:item|index)\b[\w.]*)\}")
_IN_TEXT = re.compile(r"\{[\w.]*\}")


class _Each(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The command is what follows `--`. A second file name must never be taken for a program to run."""
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[at + 1 :]
        rest = super().parse_args(ctx, args[:at])
        if rest and not ctx.resilient_parsing:
            ctx.fail(f"{rest[0]!r} is one argument too many. Put quotes around a glob, and -- before a command.")
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {max(each.opts, key=len): row for each in self.get_params(ctx) if (row := each.get_help_record(ctx))}
        for title, flags in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([rows.pop(flag) for flag in flags.split()])
        with formatter.section("Other options"):
            formatter.write_dl(list(rows.values()))

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["SOURCE [OPTIONS] (-- CMD ARG... | --http URL | --python FUNCTION | --llm PROMPT | --flow FILE)"]


@click.command(cls=_Each, epilog=EXAMPLES, context_settings={"allow_extra_args": True})
@click.argument("source", required=False, type=click.Path(allow_dash=True, readable=False))
@click.option("--http", "url", metavar="URL", help="Send an HTTP request for each item.")
@click.option("-X", "--method", metavar="METHOD", help="The HTTP method. Default: GET, or POST with a body.")
@click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="An HTTP header. Repeatable.")
@click.option("--body", metavar="TEXT", help="The request body. '{{ item }}' sends the item as JSON.")
@click.option("--python", "function", metavar="FILE_OR_MODULE:FUNCTION", help="Call a function with each item.")
@click.option("--llm", "prompt", metavar="PROMPT", help="Ask a language model about each item.")
@click.option("--system", metavar="TEXT", help="The system message.")
@click.option("--schema", metavar="FILE_OR_JSON", help="A JSON Schema that the answer must match.")
@click.option("--attach", multiple=True, metavar="FILE", help="Attach an image or a PDF, such as '{{ item }}'.")
@click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="The maximum length of the answer.")
@click.option("--embed", metavar="TEXT", help="Compute an embedding of this text for each item.")
@click.option("--mode", type=click.Choice(["direct", "batch"]), help="'batch' costs half, and may take a day.")
@click.option("--model", metavar="NAME", help="The model. The server is $FANFOLD_LLM_URL, or a local Ollama.")
@click.option("--flow", type=click.Path(), metavar="FILE", help="Run a workflow for each item.")
@click.option("-i", "--input", "inputs", multiple=True, metavar="NAME=VALUE", help="An input of --flow. Repeatable.")
@options.declared(
    api.options.FunctionOptions, api.options.EachOptions, api.options.AttemptOptions, api.options.StartOptions
)
@options.dry_run
@options.showing
@options.starting
@click.option("--sql", metavar="QUERY", help="Use the rows of a query instead of SOURCE.")
@click.option("--on", metavar="CONNECTION", help="The database of --sql, by name or URL. Default: DuckDB.")
@click.option("--arg", "arguments", multiple=True, metavar="NAME=A,B", help="Use all combinations instead of SOURCE.")
@click.option("--into", metavar="TABLE", help="Upsert the successful rows into this table, instead of -o.")
@click.option("--into-on", metavar="CONNECTION", help="The database of --into, by name or URL.")
@click.option("--upsert", multiple=True, metavar="COLUMN", help="The key column of --into. Repeatable.")
@click.option("--rows", is_flag=True, default=None, help="Use the records in a glob's files as the items.")
@click.option("--min-age", metavar="1m", help="Skip a glob's files that changed within this time.")
@click.option(
    "--format", type=click.Choice([*api.SOURCE_FORMATS, "auto"]), help="The source's format. Default: by suffix."
)
@click.option("--no-header", is_flag=True, help="The table's first row is data; items are lists.")
@click.option("--encoding", metavar="NAME", help="The source's encoding. Default: UTF-8.")
@click.option("--delimiter", metavar="CHAR", help="The cell delimiter. Default: detected.")
@click.option("--separator", metavar="TEXT", help="The item separator of plain text. Default: a line break.")
@click.option("-0", "--null", is_flag=True, help="SOURCE has NUL-separated file names, as from find -print0.")
@click.option("--skip-rows", type=click.IntRange(min=0), metavar="N", help="Skip N rows above the header.")
@click.option("--header-rows", type=click.IntRange(min=1), metavar="N", help="Header rows. The first has the names.")
@click.option("--skip-footer", type=click.IntRange(min=0), metavar="N", help="Skip N rows at the end.")
@click.option("--subtotals", is_flag=True, default=None, help="Accept subtotal rows as items.")
@click.option("--quotes/--no-quotes", default=None, help="With --no-quotes, a double quote is plain text.")
@click.option("--ragged", is_flag=True, default=None, help="Pad short rows, and keep unnamed columns.")
@click.option("--sheet", metavar="NAME", help="The workbook's sheet.")
@click.option("--hidden", type=click.Choice(api.HIDDEN_CHOICES), help="What to do with hidden rows and columns.")
@click.option("--path", metavar="A.B", help="The path to the array in a JSON document.")
def each(source: str | None, **given: Any) -> int:
    """Run a command, request, function or workflow for every item.

    SOURCE is a file (CSV, TSV, JSON, JSON Lines, Ion, Parquet, a workbook or lines, also compressed), a quoted glob,
    or - for standard input. The action's arguments are templates that can use {{ item }} and {{ index }}.
    Without -o or --json, the items' output is printed in input order.
    """
    command = click.get_current_context().meta["command"]
    _check_shell_habits(command)
    items, read = _source(source, given), _read_options(given)
    action = _action(command, given)
    chosen = api.options.chosen(given, api.options.JobOptions)
    if any(table := [given[key] for key in ("into", "into_on", "upsert")]):
        if not all(table) or given["save"]:
            raise click.UsageError("Give --into, --into-on and --upsert together, and without -o.")
        chosen["save"] = api.Table(*table)
    if batch := given["batch"]:
        if not batch.strip("0"):
            raise click.UsageError("--batch takes a number of rows above 0, or a size such as 10MB.")
        chosen["batch"] = {"rows" if batch.isdigit() else "bytes": batch}
    how: dict[str, Any] = {"read": read} | {key: given[key] for key in ("labels", "flows", "trust_data")}
    if given["dry_run"]:
        with api.each_job(items, action, chosen, reads_late=True, **how) as job:
            return print_dry_run(job, as_json=given["as_json"])
    with Display(**options.take_showing(given)) as display:
        return display.close(api.each_step(items, action, chosen, watcher=display, notify=display.warn, **how))


def _check_shell_habits(command: list[str]) -> None:
    if command and (name := re.match(r"[A-Za-z_]\w*(?==)", command[0])) and len(command) > 1:
        raise UsageError(f"only a shell sets {name[0]} like that. Put `env` before it, or quote the whole command.")
    if trial := re.search(r" (--dry-run|--sample)(?:(?<=sample)[ =]\d+)?$", " ".join(command) * (len(command) > 1)):
        raise UsageError(
            f"{trial[1]} comes after `--`, so the command would get it and run for every item. Move it before `--`. "
            f"If it is meant for the command, write \"{{{{ '{trial[1]}' | option }}}}\"."
        )
    for place, word in enumerate(command):
        if re.search(r"\{\{[\w.]*$", word) and any("}}" in later for later in command[place + 1 :]):
            raise UsageError("the shell has split a template at its spaces. Quote it, as in '{{ item }}'.")


def _source(source: str | None, given: dict[str, Any]) -> str | api.Query | api.Product:
    sql, arguments = given["sql"], given["arguments"]
    if [source is not None, sql is not None, bool(arguments)].count(True) != 1 or (given["on"] and sql is None):
        raise click.UsageError(
            "Give either a SOURCE (- for standard input), or --sql QUERY with an optional --on CONNECTION, "
            "or --arg NAME=A,B."
        )
    if not arguments:
        return source or api.Query(sql, given["on"])
    written = options.pairs(arguments, "=", "--arg", "NAME=A,B")
    if len(written) < len(arguments):
        raise click.UsageError("--arg has a name twice. Give its values at once, as in --arg size=S,M.")
    lists = {}
    for name, text in written.items():
        try:
            lists[name] = next(csv.reader([text], skipinitialspace=True, strict=True))
        except csv.Error:
            raise click.UsageError(
                f'--arg {name}: put a value with a comma, quote or line break in "quotes".'
            ) from None
        if not lists[name]:
            raise click.UsageError(f"--arg {name} has no values, so there would be no items.")
    return api.Product(lists)


def _read_options(given: dict[str, Any]) -> dict[str, Any]:
    read = {name: given[name] for name in _READ_OPTIONS} | {"header": False if given["no_header"] else None}
    if not given["null"]:
        return read
    if read["separator"] is not None or read["format"] not in (None, "paths", "lines"):
        raise click.UsageError("-0 goes with --format paths or lines, and takes the place of --separator.")
    return read | {"separator": r"\0", "format": read["format"] or "paths"}


def _action(command: list[str], given: dict[str, Any]) -> dict[str, Any]:
    if sum(map(bool, (command, given["url"], given["function"], given["prompt"], given["embed"], given["flow"]))) != 1:
        raise click.UsageError("Give one action: -- CMD ARG..., --http, --python, --llm, --embed or --flow.")
    if (given["model"] or given["mode"]) and not (given["prompt"] or given["embed"]):
        raise click.UsageError("--model and --mode go with --llm or --embed.")
    if not given["prompt"] and any(given[name] for name in ("system", "schema", "attach", "max_tokens")):
        raise click.UsageError("--system, --schema, --attach and --max-tokens go with --llm.")
    if not given["url"] and (given["method"] or given["headers"] or given["body"] is not None):
        raise click.UsageError("-X, -H and --body go with --http.")
    if given["inputs"] and not given["flow"]:
        raise click.UsageError("-i goes with --flow.")
    if (texts := [*command, *filter(None, (given["url"], given["prompt"], given["embed"]))]) and not any(
        "{{" in text
        for text in (*texts, given["body"] or "", given["system"] or "", *given["headers"], *given["attach"])
    ):
        if placeholder := (_IN_COMMAND if command else _IN_TEXT).search(" ".join(texts)):
            raise UsageError(
                f"{placeholder[0]} is not replaced, so every item would do the same. Write {{{{ item }}}} where the "
                f"item goes. If the braces are meant as text, write {{{{ '{placeholder[0]}' }}}}."
            )
        warning = "warning: the action is the same for every item. Write {{ item }} where the item goes."
        if given["log_format"] == "json":
            emit("notice", text=warning)
        else:
            click.echo(warning, err=True)
    if given["prompt"]:
        return {"llm": {"prompt": given["prompt"], "model": given["model"], **_of_model(given)}}
    if given["embed"]:
        return {"embed": {"text": given["embed"], "model": given["model"], **_of_model(given)}}
    if command:
        if not re.search(r"\s|\{", command[0]) and not shutil.which(command[0]):
            hint = f" For the one in this folder, write ./{command[0]}" * os.access(f"./{command[0]}", os.X_OK)
            raise UsageError(f"there is no program {command[0]!r}, or it is not executable.{hint}")
        # One argument with spaces in it is a script, as it is in a workflow.
        script = len(command) == 1 and len(command[0].split()) > 1 and not os.path.exists(command[0])
        return {"run": command[0] if script else command}
    if given["url"]:
        headers = options.pairs(given["headers"], ":", "-H", "'NAME: VALUE'")
        request = {"url": given["url"], "method": given["method"], "body": given["body"]}
        return {"http": request | {"headers": {name: value.strip() for name, value in headers.items()} or None}}
    if given["function"]:
        return {"python": given["function"]}
    inputs = options.pairs(given["inputs"], "=", "-i", "NAME=VALUE")
    return {"call": os.path.abspath(given["flow"]), "inputs": inputs}


def _of_model(given: dict[str, Any]) -> dict[str, Any]:
    """Only those that are given, since they are part of what makes it the same job."""
    for path in given["attach"]:
        if "{{" not in path and not os.path.isfile(path):
            raise UsageError(f"--attach: there is no file {path!r}.")
    files = [each if "{{" in each else f"{{{{ file({each!r}) }}}}" for each in given["attach"]]
    question = {name: given[name] for name in ("system", "max_tokens", "mode")} | {"attach": files}
    question["schema"] = given["schema"] and _schema(given["schema"])
    return {name: value for name, value in question.items() if value or value == {}}


def _schema(given: str) -> Any:
    try:
        schema = from_json(given if given.lstrip().startswith("{") else Path(given).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"--schema takes a JSON Schema, or a file that holds one: {error}") from None
    if not isinstance(schema, dict):
        raise UsageError(f"--schema takes a JSON Schema, which is a map, not {type_name(schema)}.")
    return schema
