#pragma once

#include "decoder/export/export.h"

/* A database with the tables of a query, and `about` and `warnings`. */
vt_export_fn vt_export_sqlite;
