#!/bin/sh
# The part of a central consumer that talks to podhold. It reads lines of "NAMESPACE NAME UID", one for each pod that
# the consumer is done with, and acknowledges each. It stops at the first that is refused. Needs curl.
# HOOK is the Service's URL, CONSUMER this consumer's name, and TOKEN_FILE its projected token.
set -eu

tr -d '\r' | while read -r namespace name uid || [ -n "$namespace" ]; do
  [ -n "$namespace" ] || continue
  ack=$(printf '{"consumer": "%s", "namespace": "%s", "name": "%s", "uid": "%s"}' "$CONSUMER" "$namespace" "$name" "$uid")
  # The kubelet renews the token, so it is read for each request. curl retries a 503.
  token=$(cat "$TOKEN_FILE")
  answer=$(printf 'Authorization: Bearer %s' "$token" |
    curl --silent --show-error --max-time 30 --retry 10 --retry-connrefused --header @- --data "$ack" \
      "${HOOK:-http://podhold.podhold:9740}/v1/acks")
  printf '%s\n' "$answer"
  case $answer in
    *'"stored"'* | *'"nothing_to_store"'* | *'"no_such_pod"'*) ;;
    *) exit 1 ;;
  esac
done
