#include "gruve/main/flags.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "gruve/access/site_policy.h"
#include "gruve/serving/process_limits.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Sets the defaults that follow the process's cores and memory. The help then shows them.
void FitDefaults(const ProcessLimits& limits, Flags& flags) {
  const int64_t memory = limits.memory_bytes;
  flags.threads = limits.cores;
  flags.serving.max_queued_bytes = std::min(flags.serving.max_queued_bytes, memory / 4);
  flags.work.max_working_bytes = memory / 4;
  // A session takes about 300 bytes of its own, and three times its state.
  flags.sessions.max_sessions = std::min(flags.sessions.max_sessions, memory / 4096);
  flags.sessions.max_state_bytes = std::min(flags.sessions.max_state_bytes, memory / 12);
}

// Adds flags under one heading of the help. Each can also be set by its GRUVE_ variable.
class FlagGroup {
 public:
  FlagGroup(CLI::App& app, const char* title) : app_(app), title_(title) {}

  CLI::Option* Text(const char* name, const char* form, std::string& value, const char* help) {
    // A shell variable that is not set must not turn off TLS, tokens or the store.
    const auto check = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
    return Finish(app_.add_option(name, value, help), form, value)->check(check);
  }

  void Address(const char* name, std::optional<HostPort>& value, const char* help) {
    const auto parse = [&value](const std::string& text) -> std::string {
      value = HostPort::Parse(text);
      return value ? "" : text.empty() ? "it is empty" : Quoted(text) + " is not HOST:PORT";
    };
    Parsed(name, "HOST:PORT", value ? value->ToString() : "", parse, help);
  }

  // The flag may be repeated, and its value may be a list with commas.
  void Origins(const char* name, std::vector<std::string>& origins, const char* help) {
    const auto parse = [&origins](const std::string& text) {
      const absl::StatusOr<std::string> origin = NormalizedOrigin(text);
      if (origin.ok()) origins.push_back(*origin);
      return std::string(origin.status().message());
    };
    Parsed(name, "ORIGIN", "", parse, help)->delimiter(',')->take_all();
  }

  CLI::Option* Switch(const char* name, bool& value, const char* help) {
    return Finish(app_.add_flag(name, value, help), "", "");
  }

  // The first of `words` is the default.
  void Choice(const char* name, const std::vector<std::string>& words,
              const std::function<void(const std::string&)>& set, const char* help) {
    Finish(app_.add_option_function(name, set, help), "", words[0])->check(CLI::IsMember(words));
  }

  // Adds an integer flag. `value` is set to the flag's number times `unit`. A default of 0 is not
  // shown.
  template <typename Integer>
  void Number(const char* name, Integer& value, int64_t least, int64_t most, const char* help,
              int64_t unit = 1) {
    const auto parse = [&value, least, most, unit](const std::string& text) {
      int64_t number = 0;
      if (!CLI::detail::lexical_cast(text, number) || number < least || number > most) {
        return absl::StrCat("it is ", Quoted(text), ", expected a whole number from ", least,
                            " to ", most);
      }
      value = static_cast<Integer>(number * unit);
      return std::string();
    };
    Parsed(name, "N", value == 0 ? "" : std::to_string(value / unit), parse, help);
  }

  template <typename Duration>
  CLI::Option* Time(const char* name, Duration& value, bool may_be_zero, const char* help) {
    const auto parse = [&value, may_be_zero](const std::string& text) {
      double seconds = 0;
      if (!absl::SimpleAtod(text, &seconds) ||
          !((seconds >= 1e-3 && seconds <= kMaxIdleTimeout.count()) ||
            (may_be_zero && seconds == 0))) {
        return absl::StrCat("it is ", Quoted(text), ", expected ", may_be_zero ? "0, or " : "",
                            "0.001 to 1e9 seconds, without a unit");
      }
      value = std::chrono::ceil<Duration>(Seconds(seconds));
      return std::string();
    };
    return Parsed(name, "SECONDS", absl::StrCat(Seconds(value).count()), parse, help);
  }

 private:
  // `parse` stores the value, or returns what is wrong with it.
  CLI::Option* Parsed(const char* name, const char* form, const std::string& shown,
                      const std::function<std::string(const std::string&)>& parse,
                      const char* help) {
    const auto accept = [](const CLI::results_t&) { return true; };
    return Finish(app_.add_option(name, CLI::callback_t(accept), help), form, shown)->check(parse);
  }

  CLI::Option* Finish(CLI::Option* option, const char* form, const std::string& shown) {
    const std::string name = absl::StrReplaceAll(option->get_lnames()[0], {{"-", "_"}});
    option->envname("GRUVE_" + absl::AsciiStrToUpper(name));
    return option->group(title_)->type_name(form)->default_str(shown);
  }

  CLI::App& app_;
  const char* title_;
};

// Shows a flag as it is typed, and its default after its meaning.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string form = absl::StrReplaceAll(option->get_type_name(),
                                                 {{":{", ""}, {"{", ""}, {"}", ""}, {",", "|"}});
    return option->get_expected_min() == 0 || form.empty() ? "" : " " + form;
  }
  std::string make_option_desc(const CLI::Option* option) const override {
    const std::string shown = option->get_default_str();
    return option->get_description() + (shown.empty() ? "" : " [" + shown + "]");
  }
  std::string make_usage(const CLI::App* /*app*/, std::string name) const override {
    return "Usage: " + name + " --models PATH [OPTIONS]\n";
  }
};

constexpr int64_t kMaxCount = 1'000'000'000;
constexpr int64_t kMebibyte = 1 << 20;
constexpr bool kOrZero = true;
constexpr bool kAboveZero = false;

void AddModelFlags(FlagGroup add, Flags& flags) {
  add.Text("--models", "PATH", flags.models,
           "A model's file, or a folder of NAME.EXT,\nNAME/model.EXT or NAME/VERSION/model.EXT")
      ->required();
  add.Time("--reload-interval", flags.reload_interval, kOrZero,
           "How often to look for changed models; 0 never does");
  add.Choice(
      "--engine", {"auto", "onednn", "fused"},
      [&flags](const std::string& word) { flags.engine.engine = *ParseEngine(word); },
      "What computes recurrent, dense and convolutional layers");
  add.Choice(
      "--precision", {"f32", "bf16", "int8"},
      [&flags](const std::string& word) { flags.engine.precision = *ParsePrecision(word); },
      "How weights are held; state stays f32");
}

void AddServingFlags(FlagGroup add, Flags& flags) {
  add.Address("--listen", flags.listen, "For gRPC; port 0 picks a free one");
  add.Address("--web-listen", flags.web_listen, "For REST, WebSocket and the page; off by default");
  add.Address("--http-listen", flags.http_listen,
              "For /metrics, /livez and /readyz; off by default");
  add.Number("--threads", flags.threads, 1, 1024, "Workers; by default, one a usable core");
  add.Choice(
      "--log-format", {"plain", "json"},
      [&flags](const std::string& word) {
        flags.log_format = word == "json" ? LogFormat::kJson : LogFormat::kPlain;
      },
      "The form of the log on stderr");
  add.Time("--drain-delay", flags.drain_delay, kOrZero,
           "How long to serve on, unready, after SIGTERM");
}

void AddStoreFlags(FlagGroup add, Flags& flags) {
  CLI::Option* state = add.Text("--state", "DIR|URL", flags.store.address,
                                "Keep sessions in a folder, or share them through\n"
                                "redis[s]://[[USER]:PASSWORD@]HOST:PORT[/DB], a cluster's\n"
                                "node, or redis[s]+sentinel://HOST:PORT,.../SERVICE");
  add.Text("--state-password-file", "FILE", flags.store.password_file, "Holds Redis's password")
      ->needs(state);
  RedisTlsFiles& tls = flags.store.tls_files;
  add.Text("--state-tls-ca", "FILE", tls.authorities, "Trust these CAs for Redis, not the system's")
      ->needs(state);
  add.Text("--state-tls-cert", "FILE", tls.certificate, "A client certificate for Redis")
      ->needs(state);
  add.Text("--state-tls-key", "FILE", tls.key, "Its private key")->needs(state);
  add.Time("--checkpoint-interval", flags.persister.checkpoint_interval, kAboveZero,
           "How often steps are written to the store");
  add.Switch("--durable-steps", flags.persister.durable_steps,
             "Store each native step before answering it");
  add.Time(
      "--park-after", flags.sessions.park_after, kOrZero,
      "When an idle session leaves memory for the store;\n0 is after an hour, or at the limits");
}

void AddAccessFlags(FlagGroup add, AccessOptions& access) {
  add.Text("--tls-cert", "FILE", access.tls_cert, "The certificate chain, in PEM; turns on TLS");
  add.Text("--tls-key", "FILE", access.tls_key, "Its private key");
  add.Text("--tls-client-ca", "FILE", access.tls_client_ca,
           "Require client certificates that these have signed");
  add.Text("--token-file", "FILE", access.token_file, "Require one of these bearer tokens");
  add.Text("--admin-token-file", "FILE", access.admin_token_file,
           "The token that may load and unload models, and\nlist and close anyone's sessions");
  add.Switch("--allow-remote-load", access.allow_remote_load,
             "Allow loading and unloading by RPC off loopback");
  add.Origins("--allow-origin", access.allowed_origins, "A site whose pages may call the web port");
}

void AddLimitFlags(FlagGroup add, Flags& flags) {
  add.Time("--idle-timeout", flags.sessions.idle_timeout, kAboveZero,
           "When an unused session expires");
  add.Number("--max-sessions", flags.sessions.max_sessions, 0, kMaxCount, "Sessions in memory");
  add.Number("--max-state-mib", flags.sessions.max_state_bytes, 0, kMaxCount,
             "Their state; they take several times that", kMebibyte);
  add.Number("--max-queued-mib", flags.serving.max_queued_bytes, 1, kMaxCount,
             "Requests and replies under way", kMebibyte);
  add.Number("--max-working-mib", flags.work.max_working_bytes, 1, kMaxCount,
             "Working memory of the long requests that run", kMebibyte);
  add.Time("--max-queue-seconds", flags.work.max_queue_time, kAboveZero,
           "Refuse work that would wait longer");
  add.Number("--max-connections", flags.max_connections, 1, kMaxCount, "Open connections");
  add.Number("--max-streams", flags.serving.max_streams, 1, kMaxCount, "Open streams and calls");
}

std::vector<std::string> UnknownVariables(const CLI::App& app, bool has_tokens) {
  // These two are for clients. But without a token file, GRUVE_TOKEN may be a mistaken attempt to
  // protect the server, and so gets a warning.
  std::set<std::string> known = {"GRUVE_SERVER"};
  if (has_tokens) known.insert("GRUVE_TOKEN");
  for (const CLI::Option* option : app.get_options()) known.insert(option->get_envname());
  std::vector<std::string> unknown;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    // Kubernetes sets these for each service whose name starts with "gruve". No flag is so named.
    if (absl::StrContains(name, "_PORT") || absl::StrContains(name, "_SERVICE_")) continue;
    if (name.starts_with("GRUVE_") && !known.contains(name)) unknown.push_back(name);
  }
  return unknown;
}

// Returns a one-line error. It names the variable if that is at fault, and hides any password.
absl::Status UsageError(std::string message, const CLI::App& app) {
  std::ranges::replace_if(
      message, [](unsigned char c) { return c < ' '; }, ' ');
  const size_t scheme = message.find("://");
  if (const size_t at = message.rfind('@'); at != std::string::npos && scheme < at) {
    message.replace(scheme + 3, at - scheme - 3, "...");
  }
  for (const CLI::Option* option : app.get_options()) {
    const char* value = std::getenv(option->get_envname().c_str());
    if (value != nullptr && option->results() == CLI::results_t{value} &&
        (absl::StrContains(message, option->get_name() + ":") ||
         absl::StrContains(message, option->get_name() + " "))) {
      absl::StrAppend(&message, " (from ", option->get_envname(), ")");
    }
  }
  return Invalid(message, "; see --help");
}

}  // namespace

absl::StatusOr<std::optional<Flags>> ParseFlags(int argc, char** argv) {
  Flags flags;
  FitDefaults(ReadProcessLimits(), flags);
  CLI::App app("Serves recurrent networks over gRPC, HTTP and WebSocket.", "gruve-server");
  app.formatter(std::make_shared<HelpFormatter>())->get_formatter()->column_width(33);
  app.set_version_flag("--version", "gruve-server " GRUVE_VERSION, "Print the version and exit");
  app.footer(
      "Each flag can also be a variable: --http-listen is GRUVE_HTTP_LISTEN, and a switch is\n"
      "true or false. A flag overrides its variable.");
  AddModelFlags({app, "Models"}, flags);
  AddServingFlags({app, "Serving"}, flags);
  AddStoreFlags({app, "State store"}, flags);
  AddAccessFlags({app, "Access"}, flags.access);
  AddLimitFlags({app, "Limits (those in MiB, and sessions, follow the memory limit)"}, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return UsageError(error.what(), app);
  }
  const bool parks = flags.sessions.park_after.count() > 0;
  if (flags.store.address.empty() && (parks || flags.persister.durable_steps)) {
    return UsageError(absl::StrCat(parks ? "--park-after" : "--durable-steps", " requires --state"),
                      app);
  }
  flags.persister.max_checkpoint_cores = flags.threads / 10.0;
  flags.unknown_variables = UnknownVariables(app, !flags.access.token_file.empty());
  return flags;
}

}  // namespace gruve
