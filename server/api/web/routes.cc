#include "gruve/api/web/routes.h"

namespace gruve {

std::vector<Route> WebRoutes(const Backend& backend, std::span<const Method> methods) {
  std::vector<Route> routes;
  web::AddRestRoutes(methods, routes);
  routes.push_back(web::UploadRoute(backend));
  routes.push_back(web::StreamRoute(backend));
  web::AddPageRoutes(routes);
  return routes;
}

}  // namespace gruve
