again_library(again
  DESCRIPTION "Safe retries: backoff, jitter, limits and a retry budget"
  HEADERS core.h again.h
  EXPORTS again.map
  SOURCES core/backoff.c core/breaker.c core/budget.c core/budget_settings.c core/call.c
          core/classify.c core/duration.c core/fields.c
          core/http_date.c core/number.c core/policy.c core/retry_after.c core/span.c
          core/status.c core/version.c core/writer.c
          posix/budget_file.c posix/cancel.c posix/clock.c posix/entropy.c posix/run.c)
