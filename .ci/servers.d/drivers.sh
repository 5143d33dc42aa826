#!/usr/bin/env bash
# Debian's embedded Firebird with its SQLAlchemy dialect. The vendors' drivers and ClickHouse's engine take over a
# gigabyte, so they are installed and tested only with FANFOLD_TEST_DRIVERS=1.
set -euo pipefail
cd "$(dirname "$0")/../.."

debian=(firebird3.0-server-core libfbclient2)
[ "${FANFOLD_TEST_DRIVERS:-}" != 1 ] || debian+=(tdsodbc unixodbc libltdl7)
if ! dpkg --status "${debian[@]}" >/dev/null 2>&1; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "${debian[@]}"
fi

install() {
    [ -d ".servers/$1" ] || "${VENV:-.venv}/bin/pip" install --quiet --no-compile --target ".servers/$1" "${@:2}"
}

install firebird 'sqlalchemy-firebird>=2.2,<3'
if [ "${FANFOLD_TEST_DRIVERS:-}" = 1 ]; then
    install drivers adbc-driver-flightsql chdb-core clickhouse-connect google-cloud-bigquery hdbcli ibm-db mssql-python \
        oracledb pyodbc snowflake-connector-python vertica-python
fi
