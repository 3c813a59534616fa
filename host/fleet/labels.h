#pragma once

/* A VM's labels, which are a JSON object of texts, and the selectors that match them. */

#include "host/error.h"
#include "host/objects.h"

#define VT_MAX_LABELS 64

/* Adds one, unless its name or its value is unfit or there are too many. Returns whether it has. */
bool vt_labels_add(json_object *labels, const char *name, const char *value);

/* Adds those of "app=web, tier=front". An error names `option`. */
bool vt_labels_parse(json_object *labels, const char *option, const char *text, GError **error);

bool vt_label_is_name(const char *text);

/* Whether a selector can ask for exactly this value. */
bool vt_label_is_literal(const char *text);

/* Whether it can name a host or a request: it is a token of a subject, and safe in a terminal. */
bool vt_fleet_is_name(const char *text);

#define VT_FLEET_NAME_RULE \
    "Use up to 64 letters, digits, - and _, and start with a letter or a digit."

struct vt_term {
    char *name;
    char *pattern; /* as for fnmatch(3) */
    bool is_negated;
};

/* struct vt_term, all of which must hold: "app=web,zone!=b-*,canary". With "*" there is none. */
GArray *vt_selector_parse(const char *text, GError **error);

bool vt_selector_matches(const GArray *selector, json_object *labels);
