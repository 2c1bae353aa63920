again_library(again
  DESCRIPTION "Safe retries: backoff, jitter, limits and a retry budget"
  HEADERS core.h again.h
  EXPORTS again.map
  SOURCES core/backoff.c core/breaker.c core/budget.c core/budget_settings.c core/call.c
          core/classify.c core/duration.c core/fields.c
          core/http_date.c core/number.c core/policy.c core/retry_after.c core/span.c
          core/status.c core/version.c core/writer.c
          posix/budget_file.c posix/cancel.c posix/clock.c posix/entropy.c posix/run.c)

again_find(LIBCURL "libcurl>=7.85" libcurl4-openssl-dev "libagain-curl and again-proxy")
if(LIBCURL_FOUND)
  again_library(again-curl
    DESCRIPTION "HTTP retries that never corrupt a body or repeat a write"
    HEADERS curl.h
    EXPORTS again-curl.map
    PARTS again
    LINK PkgConfig::LIBCURL
    REQUIRES libcurl
    SOURCES curl/handle.c curl/reply.c curl/request.c curl/resume.c curl/transfer.c curl/verdict.c
            curl/wire.c)
endif()
