#!/bin/bash
# What launch/tpu_vm.py does on each worker: `bash tpu_worker.sh FUNCTION ARGUMENT...`.
# gcloud sends a command again when ssh drops, so each is safe to repeat.
set -euo pipefail

script=$(realpath "$0")
base=$HOME/msmrc
mkdir -p "$base"

# guard [IDLE COMMAND...]. Has COMMAND run once this worker has had no work for IDLE seconds, which
# means that the launcher has gone. It calls off any earlier guard, and with no arguments sets none.
guard() {
  echo $$ >"$base/guard"
  if (($#)); then
    setsid bash "$script" watch $$ "$@" </dev/null &>"$base/guard.log" &
  fi
}

# watch ID IDLE COMMAND... Ends when it is no longer the current guard.
watch() {
  local id=$1 idle=$2 last_work=$SECONDS
  shift 2
  while sleep 1 && [[ $(<"$base/guard") == "$id" ]]; do
    flock --nonblock "$base/busy" true || last_work=$SECONDS
    if ((SECONDS - last_work > idle)); then
      "$@" || true
      last_work=$SECONDS
    fi
  done
}

# Tells the guard that there is work, for as long as this shell or one of its children lives.
mark_busy() {
  exec 8>"$base/busy"
  flock --shared 8
}

# install GRACE USER_FILES EXTRAS [PACKAGE...]. USER_FILES is a .tar.gz in base64, or empty.
install() {
  local grace=$1 user_files=$2
  shift 2
  mark_busy
  stop "$grace"
  rm -rf "$base/source"
  mkdir -p "$base/source" "$base/attempts"
  tar -xzf "$HOME/msmrc.tar.gz" -C "$base/source"
  cd "$base/source"
  if [[ -n $user_files ]]; then
    base64 -d <<<"$user_files" | tar -xzm
  fi
  # A TPU image's own Python may be too old, so uv fetches one.
  if [[ ! -x $base/bin/uv ]]; then
    curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL=$base/bin sh >&2
  fi
  "$base/bin/uv" venv --quiet --allow-existing --python 3.12 "$base/venv"
  bash launch/install.sh "$base/bin/uv" "$base/venv/bin/python" "$@"
}

# run ATTEMPT MSMRC_ARGUMENT... Starts msmrc unless this attempt has begun, and follows it to its
# end. msmrc is detached from ssh, so a new connection finds it running and starts no second one.
run() {
  local folder=$base/attempts/$1 lines=20
  shift
  if mkdir "$folder" 2>/dev/null; then
    lines=+1
    touch "$folder/out" "$folder/log"
    # The supervisor inherits this lock, so it is held for exactly as long as the attempt lives.
    {
      flock 9
      setsid bash "$script" supervise "$folder" "$@" </dev/null >"$folder/out" 2>"$folder/log" &
    } 9>"$folder/alive"
  fi
  flock "$folder/alive" true &
  tail --lines="$lines" --follow --sleep-interval=0.05 --pid=$! "$folder/log" >&2
  cat "$folder/out"
}

# supervise FOLDER MSMRC_ARGUMENT... Runs msmrc, and leaves its pid and its status in FOLDER.
supervise() {
  local folder=$1 code=0
  shift
  mark_busy
  cd "$base/source"
  MSMRC_DISTRIBUTED=auto "$base/venv/bin/msmrc" "$@" 9>&- &
  echo $! >"$folder/pid"
  wait $! || code=$?
  echo "$code" >"$folder/status"
  kill -KILL -- -$$ # with whatever msmrc left behind, which could hold the TPU
}

# status ATTEMPT. Printed, since gcloud gives one worker's exit status and mixes in its own.
status() {
  local file=$base/attempts/$1/status
  if [[ -s $file ]]; then echo "msmrc-status $(<"$file")"; else echo "msmrc-status lost"; fi
}

# stop GRACE. Asks a live msmrc to save, and kills it after GRACE seconds.
stop() {
  local folder
  for folder in "$base"/attempts/*; do
    if [[ -s $folder/pid ]] && ! flock --nonblock "$folder/alive" true; then
      kill -TERM "$(<"$folder/pid")" || true
      flock --wait "$1" "$folder/alive" true || kill -KILL "$(<"$folder/pid")" || true
      flock "$folder/alive" true
    fi
  done
}

"$@"
