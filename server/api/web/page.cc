// The files of the page, and the OpenAPI description. They hold no secret, so anyone may get them.

#include "gruve/api/web/routes.h"

namespace gruve::web {
namespace {

struct PageFile {
  std::string_view name;
  std::string_view contents;
};

constexpr PageFile kPageFiles[] = {
#include "page_files.inc"
};

// Even if a name were taken for markup, it could run no script and reach no other site.
constexpr char kContentPolicy[] =
    "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'";

const char* ContentTypeOf(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "application/yaml";
}

}  // namespace

void AddPageRoutes(std::vector<Route>& routes) {
  for (const PageFile& file : kPageFiles) {
    routes.push_back({.verb = "GET",
                      .pattern = file.name == "index.html" ? "/" : "/" + std::string(file.name),
                      .name = "Page",
                      .role = RequiredRole::kAnyone,
                      .handle = [&file](WebCall& call, Worker& /*worker*/) {
                        call.Respond({std::string(file.contents),
                                      ContentTypeOf(file.name),
                                      {{"Content-Security-Policy", kContentPolicy}}});
                      }});
  }
}

}  // namespace gruve::web
