#include "observe/record.h"

#include <stdio.h>

label_text status_label(int status)
{
    label_text label;
    snprintf(label.text, sizeof label.text, "%d", status);
    return label;
}

label_text cause_label(int cause)
{
    static const label_text names[CAUSES] = {
        [CAUSE_DNS] = {"dns"},
        [CAUSE_CONNECT] = {"connect"},
        [CAUSE_TLS] = {"tls"},
        [CAUSE_TIMEOUT] = {"timeout"},
        [CAUSE_RESET] = {"reset"},
        [CAUSE_BAD_REPLY] = {"bad-reply"},
        [CAUSE_CANCELLED] = {"cancelled"},
        [CAUSE_LOCAL] = {"local"},
    };
    return cause >= CAUSE_DNS && cause < CAUSES ? names[cause] : status_label(cause);
}
