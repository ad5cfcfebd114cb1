#!/bin/sh
# Install the system packages that the Makefile needs, where they are missing.
#   install-missing.sh servers   Postgres and Redis. Rowcall starts private ones, so no service has to run.
#   install-missing.sh services  The programs that the tests marked `services` need.
#   install-missing.sh dbt       One of those, in build/dbt, so that its pins stay out of Rowcall's. Likewise airflow,
#                                dagster, frames for pandas and Polars, chdb, and the emulators snowflake and bigquery.
#   install-missing.sh venv      Python's venv module, which Debian and Ubuntu package apart.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }

has_postgres() {
    for initdb in initdb /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
        /opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb \
        /home/linuxbrew/.linuxbrew/opt/postgresql*/bin/initdb \
        /Applications/Postgres.app/Contents/Versions/*/bin/initdb; do
        if has "$initdb"; then return 0; fi
    done
    return 1
}

# The names, out of this system's names for Postgres and Redis, that need installing.
missing() {
    has_postgres || printf ' %s' "$1"
    has redis-server || printf ' %s' "$2"
}

run_as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        sh -c "$1"
    elif has sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; then
        sudo sh -c "$1"
    else
        echo "Some system packages are missing, and only root can install them:" >&2
        echo "    sudo sh -c '$1'" >&2
        return 1
    fi
}

apt_install() {
    run_as_root "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y$1"
}

install_servers() {
    if has apt-get; then
        apt_install "$(missing postgresql redis-server)"
    elif has dnf; then
        run_as_root "dnf install -y$(missing postgresql-server /usr/bin/redis-server)"
    elif has brew; then
        sh -c "brew install$(missing postgresql@17 redis)"
    else
        echo "Found no apt-get, dnf or brew. Install$(missing Postgres Redis) with this system's package manager." >&2
        return 1
    fi
}

# Takes the package's name for apt-get and dnf, then for brew.
install_service() {
    if has apt-get; then
        apt_install " --no-install-recommends $1"
    elif has dnf; then
        run_as_root "dnf install -y $1"
    elif has brew; then
        brew install "$2"
    else
        echo "Found no apt-get, dnf or brew. Install $2 with this system's package manager." >&2
        return 1
    fi
}

install_apart() {
    root="$(cd "$(dirname "$0")/.." && pwd)"
    case "$1" in
    dbt) packages="dbt-core==1.11.17 dbt-postgres==1.11.0" ;;
    airflow) packages="apache-airflow-core==3.4.1" ;;
    dagster) packages="dagster==1.13.35" ;;
    # Wherever pandas is installed, pyarrow imports it, which would slow every worker in every other test.
    frames) packages="pandas==3.1.2 polars==2.2.0" ;;
    snowflake | bigquery) packages="--no-deps $(grep -v '^#' "$root/scripts/emulators/$1.txt")" ;;
    chdb)
        "$root/scripts/install-chdb.sh"
        return
        ;;
    esac
    target="$root/build/$1"
    [ "$(cat "$target/installed" 2>/dev/null)" != "$packages" ] || return 0
    "$root/.venv/bin/python" -m venv --clear --without-pip "$target"
    "$root/.venv/bin/uv" pip install --quiet --compile-bytecode --python "$target/bin/python" $packages
    echo "$packages" >"$target/installed"
}

case "${1:-}" in
services)
    has mariadbd || has /usr/sbin/mariadbd || install_service mariadb-server mariadb
    has rabbitmq-server || has /usr/sbin/rabbitmq-server || install_service rabbitmq-server rabbitmq
    has pgbouncer || has /usr/sbin/pgbouncer || install_service pgbouncer pgbouncer
    has chromium || has chromium-browser || has google-chrome || install_service chromium chromium
    has java || install_service default-jre-headless openjdk
    has npm || install_service npm node
    has promtool || install_service prometheus prometheus
    has docker-compose || docker compose version >/dev/null 2>&1 || install_service docker-compose docker-compose
    for program in dbt airflow dagster frames chdb snowflake bigquery; do install_apart $program; done
    ;;
dbt | airflow | dagster | frames | chdb | snowflake | bigquery)
    install_apart "$1"
    ;;
servers)
    # Without Redis the local stack still runs, on the file transport.
    [ -z "$(missing Postgres Redis)" ] || install_servers || has_postgres
    ;;
venv)
    if has apt-get && ! "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null; then
        apt_install " $(basename "${PYTHON:-python3}")-venv"
    fi
    ;;
*)
    echo "usage: $0 servers|services|dbt|airflow|dagster|frames|chdb|snowflake|bigquery|venv" >&2
    exit 2
    ;;
esac
