again_library(again
  DESCRIPTION "Safe retries: backoff, jitter, limits and a retry budget"
  HEADERS core.h again.h guards.h http.h
  SOURCES core/backoff.c core/call.c core/errno.c core/grpc.c core/guards.c core/policy.c
          core/sqlstate.c
          core/status.c core/version.c
          core/guards/breaker.c core/guards/budget.c core/guards/budget_settings.c
          core/guards/auto_limit.c core/guards/concurrency.c core/guards/hedge.c
          core/guards/hold.c
          core/guards/fair_queue.c
          core/guards/latency_trend.c core/guards/queue_test.c
          core/guards/outage.c
          core/guards/auto_rate.c core/guards/rate.c core/guards/rate_quota.c
          core/guards/rate_tokens.c
          core/guards/rate_settings.c core/guards/caller_table.c core/guards/callers.c
          core/guards/shared_limit.c
          core/http/chain.c
          core/http/judge.c core/http/quota.c core/http/repeat.c core/http/retry_after.c
          core/text/date.c core/text/duration.c core/text/fields.c core/text/number.c
          core/text/span.c core/text/writer.c
          posix/cancel.c posix/clock.c posix/entropy.c posix/guard_file.c
          posix/run.c)

again_find(LIBCURL "libcurl>=7.85" libcurl4-openssl-dev libagain-curl)
if(LIBCURL_FOUND)
  again_library(again-curl
    DESCRIPTION "HTTP retries that never corrupt a body or repeat a write"
    HEADERS curl.h
    PARTS again
    LINK PkgConfig::LIBCURL
    REQUIRES libcurl
    SOURCES curl/chain.c curl/digest.c curl/download.c curl/failure.c curl/handle.c
            curl/partial_file.c curl/reply.c curl/request.c curl/transfer.c curl/version.c)
endif()

again_find(HIREDIS "hiredis>=0.14" libhiredis-dev "libagain-fleet and again-proxy --fleet")
if(HIREDIS_FOUND)
  again_library(again-fleet
    DESCRIPTION "One retry budget and one rate for many machines"
    HEADERS fleet.h
    PARTS again
    LINK PkgConfig::HIREDIS -pthread
    REQUIRES_PRIVATE hiredis
    SOURCES fleet/budget_member.c fleet/connection.c fleet/fleet.c fleet/rate_member.c fleet/url.c
            # libagain does not export the table's functions.
            fleet/callers_member.c core/guards/caller_table.c)
endif()

again_find(LIBCRYPTO "libcrypto>=3.0" libssl-dev "libagain-keys, again-keys and again-proxy")
again_find(SQLITE "sqlite3>=3.35" libsqlite3-dev "libagain-keys-sqlite, again-keys and again-proxy")
again_find(LIBPQ "libpq>=14" libpq-dev "libagain-keys-postgres, again-keys and again-proxy")
if(LIBCRYPTO_FOUND)
  again_library(again-keys
    DESCRIPTION "Idempotency keys: what the backends share"
    HEADERS keys.h
    PARTS again
    LINK PkgConfig::LIBCRYPTO
    REQUIRES_PRIVATE libcrypto
    SOURCES keys/batch.c keys/claim.c keys/header.c keys/single.c keys/store.c keys/task.c
            keys/maintenance.c)
endif()
if(LIBCRYPTO_FOUND AND SQLITE_FOUND)
  again_library(again-keys-sqlite
    DESCRIPTION "Idempotency keys in SQLite"
    HEADERS keys.h
    PARTS again-keys
    LINK PkgConfig::SQLITE
    REQUIRES sqlite3
    SOURCES keys/sqlite/backup.c keys/sqlite/checkpoint.c keys/sqlite/connection.c
            keys/sqlite/files.c keys/sqlite/open.c keys/sqlite/overwrite.c
            keys/sqlite/run.c keys/sqlite/schema.c keys/sqlite/space.c)
endif()
if(LIBCRYPTO_FOUND AND LIBPQ_FOUND)
  again_library(again-keys-postgres
    DESCRIPTION "Idempotency keys in PostgreSQL"
    HEADERS keys.h
    PARTS again-keys
    LINK PkgConfig::LIBPQ
    REQUIRES libpq
    SOURCES keys/postgres/arrays.c keys/postgres/check.c keys/postgres/connect.c
            keys/postgres/open.c keys/postgres/pipeline.c keys/postgres/run.c
            keys/postgres/schema.c)
endif()
