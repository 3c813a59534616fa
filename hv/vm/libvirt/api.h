#pragma once

/* Private to hv/vm/: libvirt, loaded when it is first needed. With the fifty libraries that it
 * brings, linking it would add more to each start than decoding a small capture takes.
 * libxml2 is one of those, and its functions are found through libvirt. */

#include "hv/error.h"
#include "hv/library.h"

#include <libvirt/libvirt.h>
#include <libvirt/virterror.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>

#define VT_LIBVIRT_FUNCTIONS(each)            \
    each(virConnectClose);                    \
    each(virConnectDomainEventDeregisterAny); \
    each(virConnectDomainEventRegisterAny);   \
    each(virConnectGetURI);                   \
    each(virConnectListAllDomains);           \
    each(virConnectOpen);                     \
    each(virConnectOpenReadOnly);             \
    each(virConnectRegisterCloseCallback);    \
    each(virConnectUnregisterCloseCallback);  \
    each(virDomainAttachDeviceFlags);         \
    each(virDomainFree);                      \
    each(virDomainGetConnect);                \
    each(virDomainGetID);                     \
    each(virDomainGetName);                   \
    each(virDomainGetState);                  \
    each(virDomainGetUUIDString);             \
    each(virDomainGetXMLDesc);                \
    each(virDomainIsPersistent);              \
    each(virDomainListGetStats);              \
    each(virDomainLookupByID);                \
    each(virDomainLookupByName);              \
    each(virDomainLookupByUUIDString);        \
    each(virDomainMemoryPeek);                \
    each(virDomainRef);                       \
    each(virDomainStatsRecordListFree);       \
    each(virEventRegisterDefaultImpl);        \
    each(virEventRunDefaultImpl);             \
    each(virGetLastError);                    \
    each(virGetLastErrorCode);                \
    each(virGetLastErrorMessage);             \
    each(virSetErrorFunc);                    \
    each(virTypedParamsGetString);            \
    each(virTypedParamsGetULLong);            \
    each(xmlFreeDoc);                         \
    each(xmlReadMemory);                      \
    each(xmlXPathConvertString);              \
    each(xmlXPathEval);                       \
    each(xmlXPathFreeContext);                \
    each(xmlXPathFreeObject);                 \
    each(xmlXPathNewContext)

extern struct vt_libvirt {
    VT_LIBVIRT_FUNCTIONS(VT_LIBRARY_MEMBER);
} vt_libvirt;

/* Fills in `vt_libvirt`, once. */
bool vt_libvirt_load(GError **error);
