"""The task and trigger types that run here, by their names of today and of earlier versions."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from fanfold.formats.implementations import nearest

PLUGIN = "io.kestra.plugin."
_DATABASES, _STATEMENTS = ("duckdb", "sqlite", "postgresql", "mysql", "mariadb"), ("Query", "Queries", "Batch")
_WITH_DRIVERS = (
    *("arrowflight", "clickhouse", "db2", "druid", "hana", "oracle", "pinot", "redshift", "snowflake", "sqlserver"),
    *("sybase", "vertica"),
)
_LANGUAGES = ("shell", "python", "node", "bun", "deno", "go", "groovy", "julia", "lua", "perl", "php", "r", "ruby")
# The plugins for remote files: each one's module, and the tasks that not all of them have.
_FILE_PLUGINS = {
    **dict.fromkeys(("aws.s3", "minio"), ("s3", ("Copy", "DeleteList"))),
    "gcp.gcs": ("gcs", ("Copy", "DeleteList", "CreateBucket")),
    "azure.storage.blob": ("azure", ()),
    **dict.fromkeys(("fs.sftp", "fs.ftp", "fs.ftps"), ("servers", ("Uploads", "Move"))),
}
_FUNCTIONS = {"List": "list_", "DeleteList": "delete_list", "CreateBucket": "create_bucket"}

# Each names the function that lowers it. A module is imported only for a flow that needs it.
FLOWABLE = {
    "core.flow.Sequential": "groups.sequential",
    "core.flow.AllowFailure": "groups.sequential",
    "core.flow.Parallel": "groups.parallel",
    "core.flow.Dag": "groups.dag",
    "core.flow.If": "groups.if_",
    "core.flow.Switch": "groups.switch",
    "core.flow.ForEach": "loops.for_each",
    "core.flow.EachSequential": "loops.each_sequential",
    "core.flow.EachParallel": "loops.each_parallel",
    "core.flow.Loop": "iterations.loop",
    "core.flow.ForEachItem": "foreachitem.for_each_item",
    "core.flow.WorkingDirectory": "tasks.directory.working_directory",
    "core.flow.Pause": "pause.lower_pause",
    "core.flow.LoopUntil": "polling.loop_until",
    "core.flow.WaitFor": "polling.wait_for",
    "core.flow.Subflow": "subflows.subflow",
}
RUNNABLE = {
    "core.flow.Sleep": "tasks.core.sleep",
    "core.log.Log": "tasks.core.log",
    "core.debug.Echo": "tasks.core.echo",
    "core.debug.Return": "tasks.core.return_",
    "core.output.OutputValues": "tasks.core.output_values",
    "core.execution.Fail": "tasks.core.fail",
    "core.execution.Assert": "tasks.core.assert_",
    "core.execution.Labels": "tasks.core.labels",
    "core.metric.Publish": "tasks.core.publish_metrics",
    "core.storage.Split": "tasks.files.split",
    "core.storage.Concat": "tasks.files.concat",
    "core.storage.Size": "tasks.files.size",
    "core.storage.Delete": "tasks.files.delete",
    "core.kv.Set": "tasks.kv.set_",
    "core.kv.Get": "tasks.kv.get",
    "core.kv.Delete": "tasks.kv.delete",
    "core.kv.GetKeys": "tasks.kv.get_keys",
    "core.http.Request": "tasks.http.request",
    "core.http.Download": "tasks.http.download",
    **{f"scripts.{name}.Commands": "tasks.scripts.commands" for name in _LANGUAGES},
    **{f"scripts.{name}.Script": "tasks.scripts.script" for name in _LANGUAGES},
    "core.scripts.Bash": "tasks.scripts.old_bash",
    "core.scripts.Python": "tasks.scripts.old_python",
    "core.storage.LocalFiles": "tasks.directory.local_files",
    "core.namespace.DownloadFiles": "tasks.directory.download_files",
    "core.namespace.UploadFiles": "tasks.directory.upload_files",
    "core.namespace.DeleteFiles": "tasks.directory.delete_files",
    "git.Clone": "tasks.directory.clone",
    "git.SyncNamespaceFiles": "tasks.directory.sync_files",
    "core.storage.Write": "tasks.files.write",
    "core.storage.PurgeCurrentExecutionFiles": "tasks.files.purge",
    "core.storage.FilterItems": "tasks.records.filter_items",
    "core.storage.DeduplicateItems": "tasks.records.deduplicate_items",
    "transform.jsonata.TransformItems": "tasks.records.transform_items",
    "transform.jsonata.TransformValue": "tasks.records.transform_value",
    "compress.ArchiveCompress": "tasks.compress.archive_compress",
    "compress.ArchiveDecompress": "tasks.compress.archive_decompress",
    "compress.FileCompress": "tasks.compress.file_compress",
    "compress.FileDecompress": "tasks.compress.file_decompress",
    "slack.notifications.SlackIncomingWebhook": "tasks.notify.webhook",
    "discord.DiscordIncomingWebhook": "tasks.notify.webhook",
    "microsoft365.teams.TeamsIncomingWebhook": "tasks.notify.webhook",
    "googleworkspace.chat.GoogleChatIncomingWebhook": "tasks.notify.webhook",
    "email.MailSend": "tasks.notify.mail_send",
    "telegram.TelegramSend": "tasks.notify.telegram",
    "slack.notifications.SlackExecution": "tasks.notify.slack_execution",
    "sendgrid.SendGridMailSend": "tasks.notify.sendgrid_mail_send",
    "aws.cli.AwsCLI": "tasks.tools.aws_cli",
    "gcp.cli.GCloudCLI": "tasks.tools.gcloud_cli",
    "terraform.cli.TerraformCLI": "tasks.tools.terraform_cli",
    "dbt.cli.DbtCLI": "tasks.dbt.cli",
    "ansible.cli.AnsibleCLI": "tasks.tools.ansible_cli",
    "fs.ssh.Command": "tasks.ssh.command",
    **{f"servicenow.{name}": f"tasks.servicenow.{name.lower()}" for name in ("Get", "Post", "Update", "Delete")},
    "dbt.cloud.TriggerRun": "tasks.dbt_cloud.trigger_run",
    "kubernetes.kubectl.Get": "tasks.kubernetes.get",
    "kubernetes.kubectl.Apply": "tasks.kubernetes.apply",
    "redis.string.Set": "tasks.redis.set_",
    "redis.string.Get": "tasks.redis.get",
    "redis.string.Delete": "tasks.redis.delete",
    "dropbox.files.List": "tasks.dropbox.list_",
    "dropbox.files.Download": "tasks.dropbox.download",
    "dropbox.files.Move": "tasks.dropbox.move",
    "googleworkspace.sheets.Read": "tasks.sheets.read",
    "algolia.Index": "tasks.services.algolia_index",
    "hubspot.contacts.Create": "tasks.services.hubspot_contact",
    "klaviyo.jobs.GetSendJob": "tasks.services.klaviyo_send_jobs",
    "deepseek.ChatCompletion": "tasks.chat.deepseek",
    "openai.ChatCompletion": "tasks.chat.openai",
    "ai.completion.ChatCompletion": "tasks.chat.completion",
    "ai.agent.AIAgent": "tasks.chat.agent",
    **{f"jdbc.{name}.{kind}": f"tasks.query.{kind.lower()}" for name in _DATABASES for kind in _STATEMENTS},
    **{f"jdbc.{name}.Query": "tasks.query.query" for name in _WITH_DRIVERS},
    **{f"jdbc.{name}.Queries": "tasks.query.queries" for name in _WITH_DRIVERS},
    **{f"jdbc.{name}.Batch": "tasks.query.batch" for name in ("oracle", "sqlserver", "vertica")},
    "jdbc.snowflake.Upload": "tasks.snowflake.upload",
    "gcp.bigquery.Query": "tasks.bigquery.query",
    "gcp.bigquery.Load": "tasks.bigquery.load",
    "gcp.bigquery.LoadFromGcs": "tasks.bigquery.load_from_gcs",
    "gcp.bigquery.CreateDataset": "tasks.bigquery.create_dataset",
    "gcp.bigquery.DeleteDataset": "tasks.bigquery.delete_dataset",
    "gcp.bigquery.DeleteTable": "tasks.bigquery.delete_table",
    "jdbc.trino.Query": "tasks.query.query",
    "jdbc.postgresql.CopyIn": "tasks.query.copy_in",
    "jdbc.postgresql.CopyOut": "tasks.query.copy_out",
    "serdes.json.JsonToIon": "tasks.serdes.json_to_ion",
    "serdes.json.IonToJson": "tasks.serdes.ion_to_json",
    "serdes.json.JsonToJsonl": "tasks.serdes.json_to_jsonl",
    "serdes.csv.CsvToIon": "tasks.serdes.csv_to_ion",
    "serdes.csv.IonToCsv": "tasks.serdes.ion_to_csv",
    "serdes.parquet.ParquetToIon": "tasks.serdes.parquet_to_ion",
    "serdes.excel.ExcelToIon": "tasks.serdes.excel_to_ion",
    "serdes.excel.IonToExcel": "tasks.serdes.ion_to_excel",
    **{
        f"{plugin}.{name}": f"tasks.{module}.{_FUNCTIONS.get(name, name.lower())}"
        for plugin, (module, names) in _FILE_PLUGINS.items()
        for name in ("List", "Download", "Downloads", "Upload", "Delete", *names)
    },
}
TASKS = FLOWABLE | RUNNABLE
TRIGGERS = {
    "core.trigger.Schedule": "triggers.schedule",
    "core.trigger.Webhook": "triggers.webhook",
    "core.trigger.Flow": "triggers.after_flow",
    **{f"jdbc.{name}.Trigger": "tasks.query.trigger" for name in (*_DATABASES, *_WITH_DRIVERS, "trino")},
    "gcp.bigquery.Trigger": "tasks.bigquery.trigger",
    **{f"{plugin}.Trigger": f"tasks.{module}.trigger" for plugin, (module, _) in _FILE_PLUGINS.items()},
}

_OLD_PACKAGES = {
    "io.kestra.core.tasks.flows.": "core.flow.",
    "io.kestra.core.tasks.scripts.": "core.scripts.",
    "io.kestra.core.models.conditions.types.": "core.condition.",
    "io.kestra.core.tasks.log.": "core.log.",
    "io.kestra.core.tasks.debugs.": "core.debug.",
    "io.kestra.core.tasks.executions.": "core.execution.",
    "io.kestra.core.tasks.storages.": "core.storage.",
    "io.kestra.core.models.triggers.types.": "core.trigger.",
    "io.kestra.plugin.fs.http.": "core.http.",
    PLUGIN: "",
}
_OLD_NAMES = {
    "core.flow.Flow": "core.flow.Subflow",
    "core.flow.Worker": "core.flow.WorkingDirectory",
    "core.storage.PurgeExecution": "core.storage.PurgeCurrentExecutionFiles",
    "notifications.slack.SlackIncomingWebhook": "slack.notifications.SlackIncomingWebhook",
    "slack.SlackIncomingWebhook": "slack.notifications.SlackIncomingWebhook",
    "notifications.discord.DiscordIncomingWebhook": "discord.DiscordIncomingWebhook",
    "notifications.teams.TeamsIncomingWebhook": "microsoft365.teams.TeamsIncomingWebhook",
    "notifications.google.GoogleChatIncomingWebhook": "googleworkspace.chat.GoogleChatIncomingWebhook",
    "notifications.sendgrid.SendGridMailSend": "sendgrid.SendGridMailSend",
    "notifications.mail.MailSend": "email.MailSend",
    "notifications.telegram.TelegramSend": "telegram.TelegramSend",
    "notifications.slack.SlackExecution": "slack.notifications.SlackExecution",
    "slack.SlackExecution": "slack.notifications.SlackExecution",
    "serdes.json.JsonReader": "serdes.json.JsonToIon",
    "serdes.json.JsonWriter": "serdes.json.IonToJson",
    "serdes.csv.CsvReader": "serdes.csv.CsvToIon",
    "serdes.csv.CsvWriter": "serdes.csv.IonToCsv",
}


def canonical(written: str) -> str:
    """Today's name, without `io.kestra.plugin.`; empty for a type from elsewhere."""
    name = next((new + written.removeprefix(old) for old, new in _OLD_PACKAGES.items() if written.startswith(old)), "")
    return _OLD_NAMES.get(name, name)


def unknown(written: str, known: Mapping[str, str]) -> str:
    # Without the start that all types have in common.
    hint = nearest(canonical(written) or written, known, 0.88).replace("'", f"'{PLUGIN}", 1)
    return f"the type {written} is not supported.{hint}"


def function(path: str) -> Callable[..., Any]:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), name)  # type: ignore[no-any-return]
