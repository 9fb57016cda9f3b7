// Finds the route for an HTTP request. Safe on untrusted input.

#ifndef GRUVE_API_COMMON_ROUTING_H_
#define GRUVE_API_COMMON_ROUTING_H_

#include <span>
#include <variant>

#include "gruve/api/common/web_call.h"

namespace gruve {

struct RouteMatch {
  const Route* route = nullptr;
  WebTarget target;
};

// `target` is the path and the query, as they were sent. The first route that fits is taken.
// Without one, it returns the response that says why.
std::variant<RouteMatch, WebResponse> MatchRoute(std::span<const Route> routes,
                                                 std::string_view verb, std::string_view target);

}  // namespace gruve

#endif  // GRUVE_API_COMMON_ROUTING_H_
