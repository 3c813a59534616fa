#pragma once

/* Private to this folder: the members of each struct vt_trigger_kind. */

#include "host/trigger/trigger.h"

#define VT_DECLARE_JUDGE(name, judge)                                  \
    __typeof__(*((struct vt_trigger_kind *)0)->judge) vt_judge_##name; \
    __typeof__(*((struct vt_trigger_kind *)0)->explain) vt_explain_##name

VT_DECLARE_JUDGE(wait, judge_event);
VT_DECLARE_JUDGE(exits, judge_event);
VT_DECLARE_JUDGE(wall, judge_window);
VT_DECLARE_JUDGE(chain, judge_window);
VT_DECLARE_JUDGE(drift, judge_window);

const char *vt_judge_panic(const char *alarm);
