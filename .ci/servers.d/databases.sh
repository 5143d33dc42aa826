#!/usr/bin/env bash
# Debian's MariaDB and PgBouncer. The tests start their own, so no service is set up.
set -euo pipefail

if [ ! -x /usr/sbin/mariadbd ] || [ ! -x /usr/sbin/pgbouncer ]; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends mariadb-server-core mariadb-client-core pgbouncer
fi
