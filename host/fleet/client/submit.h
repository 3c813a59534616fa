#pragma once

/* Turns a document into a stored request. Each step can be repeated, so one that was cut off is
 * finished by giving its id again. */

#include "host/fleet/client/campaign.h"

/* Returns once the request is accepted. If its id is taken by the same document, that is the one,
 * and `*is_new` is false. */
struct vt_campaign *vt_campaign_submit(struct vt_bus *bus, const struct vt_document *document,
                                       const char *user, bool *is_new, GError **error);

/* Whether another try would fail too: no VM matches, or too many do, or the id is taken. */
bool vt_campaign_was_unfit(const GError *error);
