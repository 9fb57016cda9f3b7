#include "gruve/api/common/routing.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_join.h"
#include "gruve/base/percent_encoding.h"
#include "gruve/io/text.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Removes and returns the text before the first `separator`, which it also removes.
std::string_view TakeUntil(char separator, std::string_view& text) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

absl::StatusOr<std::string> DecodePart(std::string_view text, bool plus_is_space) {
  std::string encoded(text);
  if (plus_is_space) std::ranges::replace(encoded, '+', ' ');
  const PercentDecoded decoded(encoded);
  if (decoded.has_stray_percent) {
    return Invalid("in the URL, ", Quoted(text), " has a % without two hexadecimal digits");
  }
  if (Printable(decoded.text) == decoded.text) return decoded.text;
  return Invalid("in the URL, ", Quoted(decoded.text), " is not printable UTF-8");
}

std::optional<TextsByName> MatchPattern(std::string_view pattern,
                                        std::span<const std::string> segments) {
  TextsByName captured;
  pattern.remove_prefix(1);
  for (const std::string& segment : segments) {
    if (pattern.empty()) return std::nullopt;
    const std::string_view wanted = TakeUntil('/', pattern);
    if (wanted == "*") return captured;
    if (wanted.starts_with('{') && !segment.empty()) {
      captured.emplace(wanted.substr(1, wanted.size() - 2), segment);
    } else if (wanted != segment) {
      return std::nullopt;
    }
  }
  return pattern.empty() ? std::optional(captured) : std::nullopt;
}

absl::StatusOr<std::vector<std::string>> SegmentsOf(std::string_view path) {
  if (!path.starts_with('/')) return Invalid("the path ", Quoted(path), " does not start with /");
  std::vector<std::string> segments;
  for (path.remove_prefix(1); !path.empty();) {
    GRUVE_ASSIGN_OR_RETURN(segments.emplace_back(),
                           DecodePart(TakeUntil('/', path), /*plus_is_space=*/false));
  }
  return segments;
}

absl::StatusOr<TextsByName> ParseQuery(std::string_view query, const Route& route) {
  TextsByName parameters;
  while (!query.empty()) {
    std::string_view pair = TakeUntil('&', query);
    if (pair.empty()) continue;
    GRUVE_ASSIGN_OR_RETURN(const std::string name,
                           DecodePart(TakeUntil('=', pair), /*plus_is_space=*/true));
    if (std::ranges::count(route.parameters, name) == 0) {
      return Invalid("the URL has the parameter ", Quoted(name), ", expected ",
                     route.parameters.empty() ? "none" : absl::StrJoin(route.parameters, ", "));
    }
    GRUVE_ASSIGN_OR_RETURN(const std::string value, DecodePart(pair, /*plus_is_space=*/true));
    // An empty value usually comes from a variable that is not set.
    if (value.empty()) return Invalid("the parameter ", Quoted(name), " is empty");
    if (!parameters.emplace(name, value).second) {
      return Invalid("the URL has the parameter ", Quoted(name), " twice");
    }
  }
  return parameters;
}

}  // namespace

std::variant<RouteMatch, WebResponse> MatchRoute(std::span<const Route> routes,
                                                 std::string_view verb, std::string_view target) {
  const std::string_view path = TakeUntil('?', target);
  const absl::StatusOr<std::vector<std::string>> segments = SegmentsOf(path);
  if (!segments.ok()) return WebResponse::Error(segments.status());
  std::vector<std::string> allowed;
  for (const Route& route : routes) {
    std::optional<TextsByName> captured = MatchPattern(route.pattern, *segments);
    if (!captured) continue;
    if (route.verb != (verb == "HEAD" ? "GET" : verb)) {
      if (std::ranges::count(allowed, route.verb) == 0) allowed.push_back(route.verb);
      continue;
    }
    // Probes and links often get parameters that the server has no use for.
    absl::StatusOr<TextsByName> query =
        route.role == RequiredRole::kAnyone ? TextsByName() : ParseQuery(target, route);
    if (!query.ok()) return WebResponse::Error(query.status());
    return RouteMatch{&route, {*std::move(captured), *std::move(query)}};
  }
  if (allowed.empty()) {
    return WebResponse::Error(absl::NotFoundError(
        absl::StrCat("there is nothing at ", Quoted(path), "; /openapi.yaml lists the paths")));
  }
  WebResponse response = WebResponse::Error(
      Invalid(Quoted(path), " takes ", absl::StrJoin(allowed, " or "), ", not ", Quoted(verb)),
      /*http_status=*/405);
  response.headers["Allow"] = absl::StrJoin(allowed, ", ");
  return response;
}

}  // namespace gruve
