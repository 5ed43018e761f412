# shellcheck shell=bash
# Sourced after third_party/conda/micromamba.sh. An HTTP cache for Bazel on loopback.

# Prints the path of an nginx that accepts PUT, which conda-forge's does not: the one on PATH, or else the
# distribution's, unpacked into the cache home. Nothing needs root.
# shellcheck disable=SC2154
find_nginx() {
  if nginx -V 2>&1 | grep -q http_dav_module; then
    command -v nginx
    return
  fi
  local binary="$cache_home/nginx" work
  if [[ ! -x "$binary" ]]; then
    work="$(mktemp -d)"
    mkdir -p "$work/lists/partial"
    local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
    (cd "$work" && "${apt[@]}" update && "${apt[@]}" download nginx && dpkg-deb -x nginx_*.deb . &&
      mv usr/sbin/nginx "$binary") >&2 || true
    rm -rf "$work"
  fi
  if [[ ! -x "$binary" ]]; then
    echo "apt-get could not supply nginx. Put one with the DAV module on PATH." >&2
    return 1
  fi
  echo "$binary"
}

# Usage: start_cache FOLDER DISK_CACHE
# Stores uploads in FOLDER, and serves those and the entries of a Bazel disk cache. Sets `cache_url` and `cache_pid`.
start_cache() {
  local nginx port
  nginx="$(find_nginx)"
  mkdir -p "$1/uploads"
  ln -s "$2" "$1/seed"
  for _ in 1 2 3 4 5; do
    port=$((20000 + RANDOM % 10000))
    cat >"$1/nginx.conf" <<END
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  log_format short '\$request_method \$status \$request_uri';
  access_log access.log short;
  sendfile on;
  client_max_body_size 0;
  $(printf '%s_temp_path temporary; ' client_body fastcgi proxy scgi uwsgi)
  server {
    listen 127.0.0.1:$port;
    location / {
      root uploads;
      dav_methods PUT;
      create_full_put_path on;
      log_not_found off;
      error_page 404 = @seed;
    }
    location @seed {
      root seed;
      log_not_found off;
      rewrite ^/(ac|cas)/(..)(.*)\$ /\$1/\$2/\$2\$3 break;
    }
  }
}
END
    "$nginx" -p "$1" -c nginx.conf -e error.log &
    cache_pid=$!
    # It writes the file once it listens, and ends if the port is taken.
    while [[ ! -s "$1/nginx.pid" ]] && kill -0 "$cache_pid" 2>/dev/null; do sleep 0.1; done
    # shellcheck disable=SC2034
    if [[ -s "$1/nginx.pid" ]]; then cache_url="http://127.0.0.1:$port" && return; fi
  done
  cat "$1/error.log" >&2
  return 1
}

stop_cache() {
  if [[ -n "${cache_pid:-}" ]] && kill "$cache_pid" 2>/dev/null; then wait "$cache_pid" || true; fi
  cache_pid=
}
