// All that the web port serves. docs/web.md describes it.

#ifndef GRUVE_API_WEB_ROUTES_H_
#define GRUVE_API_WEB_ROUTES_H_

#include <span>
#include <vector>

#include "gruve/api/common/handlers.h"
#include "gruve/api/common/web_call.h"

namespace gruve {

// The REST routes call `methods`, which must be those of both gRPC APIs. The routes keep copies.
std::vector<Route> WebRoutes(const Backend& backend, std::span<const Method> methods);

namespace web {

// The rest is shared among the files of this folder.

void AddRestRoutes(std::span<const Method> methods, std::vector<Route>& routes);
void AddPageRoutes(std::vector<Route>& routes);
Route UploadRoute(const Backend& backend);
Route StreamRoute(const Backend& backend);

}  // namespace web
}  // namespace gruve

#endif  // GRUVE_API_WEB_ROUTES_H_
