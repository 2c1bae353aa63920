/* What it means for retrying that libcurl failed an attempt. */
#ifndef AGAIN_CURL_FAILURE_H
#define AGAIN_CURL_FAILURE_H

#include "handle.h"

again_outcome again_failure_judge(CURLcode result, const again_handle *handle);

#endif
