#include "gruve/client/command/arguments.h"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <optional>

#include "absl/strings/numbers.h"
#include "gruve/client/command/commands.h"
#include "gruve/sound/sound_file.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

constexpr char kConnectionGroup[] = "Connection";
constexpr char kFileFormats[] =
    "A WAV or FLAC file, an .npz with an array for each input, an .npy, or a CSV";

// Refuses an empty value, which usually comes from a shell variable that is not set.
CLI::Option* AddText(CLI::App& app, const std::string& name, std::string& value,
                     const std::string& kind, const std::string& help) {
  const auto check = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
  return app.add_option(name, value, help)->type_name(kind)->check(check);
}

// CLI11's own parser would read a leading 0 as octal, and silently clamp a large number.
template <typename Integer>
CLI::Option* AddCount(CLI::App& app, const std::string& name, Integer& value,
                      const std::string& help, std::optional<int64_t> most = {}) {
  const auto parse = [name, most, &value](const std::string& text) {
    if (absl::SimpleAtoi(text, &value) && value >= 1 && value <= most.value_or(value)) return;
    throw CLI::ValidationError(name + " is " + Quoted(text) + ", expected a whole number from 1" +
                               (most ? absl::StrCat(" to ", *most) : ""));
  };
  return app.add_option_function<std::string>(name, parse, help)
      ->type_name("N")
      ->default_str(std::to_string(value));
}

CLI::Option* AddPositiveNumber(CLI::App& app, const std::string& name, const std::string& help,
                               const std::function<void(double)>& set) {
  const auto parse = [name, set](const std::string& text) {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value > 0 && value <= 1e9) return set(value);
    throw CLI::ValidationError(name + " is " + Quoted(text) +
                               ", expected a number above 0, up to 1e9");
  };
  return app.add_option_function<std::string>(name, parse, help)->type_name("SECONDS");
}

std::chrono::milliseconds FromSeconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

template <typename T>
T ValueOrThrow(absl::StatusOr<T> parsed) {
  if (!parsed.ok()) throw CLI::ValidationError(std::string(parsed.status().message()));
  return *std::move(parsed);
}

uint64_t ParsePosition(const std::string& text) {
  uint64_t position = 0;
  if (absl::SimpleAtoi(text, &position)) return position;
  throw CLI::ValidationError("--position is " + Quoted(text) + ", expected a whole number from 0");
}

// Defines the subcommands and flags, which parse into `arguments`.
class FlagDefinitions {
 public:
  explicit FlagDefinitions(Arguments& arguments) : arguments_(arguments) {}

  void Define(CLI::App& app) {
    app.set_version_flag("--version", "gruve " GRUVE_VERSION);
    app.require_subcommand(0, 1);
    AddConnection(app);
    DefineInfer(app);
    DefineStream(app);
    DefineModels(app);
    DefineSessions(app);
    DefineBench(app);
    AddJson(Add(app, "status", "Show what a server is doing", ShowStatus));
    Add(app, "health", "Exit with 0 if the server is serving", Health);
    app.footer("Run gruve SUBCOMMAND --help for its options.");
  }

 private:
  using Run = absl::Status (*)(const Arguments&);

  void AddConnection(CLI::App& app) {
    ClientOptions& client = arguments_.client;
    ClientExtras& extras = arguments_.extras;
    const auto add = [&](const char* name, std::string& value, const char* kind, const char* help) {
      return AddText(app, name, value, kind, help)->group(kConnectionGroup);
    };
    add("--server", arguments_.server, "HOST:PORT",
        "The server; or replicas, as A,B,C or dns:///NAME:PORT. Also GRUVE_SERVER")
        ->capture_default_str();
    AddPositiveNumber(app, "--timeout", "How long to wait for each answer",
                      [&client](double seconds) { client.timeout = FromSeconds(seconds); })
        ->default_str(std::to_string(client.timeout.count() / 1000))
        ->group(kConnectionGroup);
    app.add_flag("--tls", extras.tls.enabled, "Use TLS, as each --tls-... also does")
        ->group(kConnectionGroup);
    add("--tls-ca", extras.tls.ca_file, "FILE", "Trust these CAs, and not the system's");
    add("--tls-cert", extras.tls.cert_file, "FILE", "The client's certificate, for mutual TLS");
    add("--tls-key", extras.tls.key_file, "FILE", "Its private key");
    add("--tls-server-name", extras.tls.server_name, "NAME",
        "The name in the server's certificate, if it is not HOST");
    add("--token-file", extras.token_file, "FILE",
        "Holds a bearer token. Otherwise GRUVE_TOKEN does");
  }

  CLI::App& Add(CLI::App& parent, const std::string& name, const std::string& help, Run run) {
    CLI::App& app = *parent.add_subcommand(name, help);
    app.preparse_callback([this, run](size_t /*remaining*/) { arguments_.run = run; });
    AddConnection(app);
    return app;
  }

  CLI::App& AddForModel(CLI::App& parent, const std::string& name, const std::string& help,
                        Run run) {
    CLI::App& app = Add(parent, name, help, run);
    AddText(app, "MODEL", arguments_.model, "", "The model's name")->required();
    return app;
  }

  CLI::App& AddForModelOrFile(CLI::App& parent, const std::string& name, const std::string& help,
                              Run run) {
    CLI::App& app = Add(parent, name, help, run);
    AddText(app, "MODEL", arguments_.model, "",
            "The name of a served model, or a model's file, which needs no server")
        ->required();
    AddText(app, "--engine", arguments_.engine, "", "The engine for a file's layers")
        ->check(CLI::IsMember({"auto", "onednn", "fused"}))
        ->capture_default_str();
    AddText(app, "--precision", arguments_.precision, "", "The precision to compile a file for")
        ->check(CLI::IsMember({"f32", "bf16", "int8"}))
        ->capture_default_str();
    return app;
  }

  CLI::App& AddForSession(CLI::App& parent, const std::string& name, const std::string& help,
                          Run run) {
    CLI::App& app = AddForModel(parent, name, help, run);
    AddText(app, "ID", arguments_.session, "", "The session's id")->required();
    return app;
  }

  CLI::App& AddJson(CLI::App& app) {
    app.add_flag("--json", arguments_.json, "Print JSON");
    return app;
  }

  void AddOutput(CLI::App& app) {
    AddText(
        app, "--output", arguments_.output, "FILE",
        "Write an .npz, .npy or .csv file instead of printing; for audio also .wav, .flac or -");
  }

  void AddCsvOptions(CLI::App& app) {
    app.add_option_function<std::string>(
           "--columns",
           [this](const std::string& list) {
             arguments_.columns = ValueOrThrow(ParseColumnNames(list));
           },
           "The CSV's columns to take, in the order of the model's features")
        ->type_name("A,B,C");
    app.add_option_function<std::string>(
           "--missing",
           [this](const std::string& word) {
             arguments_.missing = ValueOrThrow(ParseMissing(word));
           },
           "At a CSV row without values: stop, skip it, or repeat the last values")
        ->type_name("stop|skip|repeat")
        ->default_str("stop");
  }

  void AddAudioOptions(CLI::App& app) {
    constexpr char kGroup[] = "Audio";
    CLI::Option* rate = AddCount(app, "--sample-rate", arguments_.sample_rate,
                                 "The rate of raw samples or NumPy arrays, in Hz");
    rate->default_str("")->group(kGroup);
    const auto parse = [this](const std::string& name) {
      arguments_.encoding = ValueOrThrow(ParseSampleEncoding(name));
    };
    CLI::Option* encoding =
        app.add_option_function<std::string>("--encoding", parse,
                                             "The input is raw samples, as is --output -")
            ->type_name("pcm16|f32|mulaw|alaw")
            ->needs(rate)
            ->group(kGroup);
    AddCount(app, "--channels", arguments_.channels, "The channels of raw samples",
             SoundFormat::kMaxChannels)
        ->default_str("1")
        ->needs(encoding)
        ->group(kGroup);
  }

  void DefineInfer(CLI::App& parent) {
    CLI::App& app = AddForModelOrFile(parent, "infer", "Run a model on whole sequences", Infer);
    AddText(app, "--input", arguments_.input, "FILE",
            std::string(kFileFormats) + " with a row a frame; - reads stdin")
        ->required();
    AddCsvOptions(app);
    AddAudioOptions(app);
    AddOutput(app);
    AddText(app, "--states", arguments_.states, "FILE",
            "Also write each recurrent layer's final states");
    app.footer("Example:\n  gruve infer silero_vad.onnx --input call.wav --output speech.csv");
  }

  void DefineStream(CLI::App& parent) {
    CLI::App& app =
        AddForModelOrFile(parent, "stream", "Feed a sequence through a session, in chunks", Stream);
    AddText(app, "--input", arguments_.input, "FILE",
            std::string(kFileFormats) + "; without it, or with -, CSV rows from stdin");
    AddCsvOptions(app);
    AddAudioOptions(app);
    AddOutput(app);
    const CLI::Option* chunk = AddCount(
        app, "--chunk", chunk_, "Frames or samples in each step; audio has a default of its own");
    app.final_callback([this, chunk] {
      if (chunk->count() > 0) arguments_.chunk = chunk_;
    });
    CLI::Option* session = AddText(app, "--session", arguments_.session, "ID",
                                   "Continue this session, or open it, and leave it open");
    app.add_flag("--finish", arguments_.finish,
                 "End the sequence of --session: give its last frames, and close it");
    CLI::Option* forecast = AddCount(
        app, "--forecast", arguments_.forecast,
        "Write N answers instead: that to the last frame, and then to each answer in turn");
    forecast->default_str("");
    AddText(app, "--feed-back", arguments_.feed_back, "OUTPUT",
            "The output that --forecast feeds back")
        ->needs(forecast);
    app.add_option_function<std::string>(
           "--position",
           [this](const std::string& text) { arguments_.position = ParsePosition(text); },
           "Fail unless the session has taken exactly this many frames")
        ->type_name("N")
        ->needs(session);
    AddPositiveNumber(app, "--resume-timeout", "How long --session waits for a server to return",
                      [this](double seconds) {
                        arguments_.client.resume_timeout = FromSeconds(seconds);
                        arguments_.has_resume_timeout = true;
                      })
        ->default_str(std::to_string(arguments_.client.resume_timeout.count() / 1000));
    AddCount(app, "--replay-bytes", arguments_.client.replay_bytes,
             "How much input to keep that the server has not yet stored");
    app.footer(
        "Examples:\n"
        "  gruve stream vad --input monday.npz --output speech.npz --session kitchen\n"
        "  read-sensor | gruve stream vad        # answers each row as it comes\n"
        "  gruve stream load --input history.csv --forecast 24");
  }

  void DefineInspect(CLI::App& parent) {
    CLI::App& app =
        AddForModelOrFile(parent, "inspect", "Describe a model, or a model file", Inspect);
    CLI::Option* profile = app.add_flag("--profile", arguments_.profile,
                                        "Time each node of a model's file, here, on one thread");
    AddJson(app).get_option("--json")->excludes(profile);
    AddCount(app, "--rows", arguments_.rows, "Requests or sessions that run together", 4096)
        ->needs(profile);
    AddCount(app, "--frames", arguments_.frames, "Length of the random sequence", 1'000'000)
        ->needs(profile);
    AddText(app, "--input", arguments_.input, "FILE",
            "Judge --precision, and profile, on this file in place of random values");
    AddCsvOptions(app);
  }

  void DefineModels(CLI::App& parent) {
    AddJson(Add(parent, "models", "List the server's models", ListModels));
    DefineInspect(parent);
    CLI::App& load = AddForModel(parent, "load", "Serve a GRU from its weights", LoadModel);
    AddText(load, "--weights", arguments_.input, "FILE",
            "An .npz, named as in torch.nn.GRU or as W_ir_l0, W_hr_l0 and so on")
        ->required();
    load.add_flag("--reset-before", arguments_.reset_before,
                  "Apply the reset gate before the product with the hidden state");
    AddForModel(parent, "unload", "Stop serving a model", UnloadModel);
  }

  void DefineSessions(CLI::App& parent) {
    CLI::App& app = AddJson(Add(parent, "sessions", "List or manage sessions", ListSessions));
    app.require_subcommand(0, 1);
    CLI::App& list = AddJson(Add(app, "list", "List open sessions (the default)", ListSessions));
    AddText(list, "MODEL", arguments_.model, "", "Only those of this model");
    const std::string owner_help = "With the admin token: those of this owner";
    list.add_flag("--all-owners", arguments_.all_owners, "With the admin token: everyone's")
        ->excludes(AddText(list, "--owner", arguments_.owner, "NAME", owner_help));
    AddJson(AddForSession(app, "show", "Show where a session stands", ShowSession));

    const std::string state_help = "An .npz with the names of state that inspect shows";
    CLI::App& open = AddForModel(app, "open", "Open a session, and print its id", OpenSession);
    AddText(open, "ID", arguments_.session, "", "Without it, the server chooses one");
    AddText(open, "--state", arguments_.input, "FILE", state_help);
    AddPositiveNumber(open, "--idle-timeout", "How long it lasts unused; the server has a default",
                      [this](double seconds) { arguments_.idle_timeout = FromSeconds(seconds); });

    AddOutput(AddForSession(app, "state", "Print or save a session's state", GetSessionState));
    CLI::App& set = AddForSession(app, "set-state", "Replace a session's state", SetSessionState);
    AddText(set, "--state", arguments_.input, "FILE", state_help)->required();
    AddForSession(app, "reset", "Return a session to its model's initial state", ResetSession);
    CLI::App& fork =
        AddForSession(app, "fork", "Copy a session, and print the copy's id", ForkSession);
    AddText(fork, "NEW_ID", arguments_.new_session, "", "Without it, the server chooses one");
    CLI::App& close = AddForModel(app, "close", "Close sessions", CloseSessions);
    CLI::Option* ids = close.add_option("ID", arguments_.sessions, "Their ids")->type_name("");
    close.add_flag("--all", arguments_.all_sessions, "Every session of the model")->excludes(ids);
    AddText(close, "--owner", arguments_.owner, "NAME", owner_help);
    close.callback([this] {
      if (arguments_.sessions.empty() && !arguments_.all_sessions) throw CLI::RequiredError("ID");
    });
    DefineExportImport(app);
  }

  void DefineExportImport(CLI::App& sessions) {
    CLI::App& out = Add(sessions, "export", "Copy sessions to a file", ExportSessions);
    AddText(out, "MODEL", arguments_.model, "", "Only those of this model");
    out.add_option("ID", arguments_.sessions, "Only these")->type_name("");
    AddText(out, "--output", arguments_.output, "FILE", "The file to write")->required();
    CLI::App& in = Add(sessions, "import", "Open the sessions of an exported file", ImportSessions);
    AddText(in, "FILE,--input", arguments_.input, "FILE", "What export wrote")->required();
  }

  void DefineBench(CLI::App& parent) {
    CLI::App& app =
        AddForModel(parent, "bench", "Measure how fast the server steps sessions", Bench);
    LoadOptions& load = arguments_.load;
    CLI::Option* sessions =
        AddCount(app, "--sessions", load.sessions, "Sessions, each stepped a frame at a time");
    AddText(app, "--input", arguments_.input, "FILE",
            "The inputs of every step, in place of a random frame");
    const CLI::Option* per_message = AddCount(app, "--per-message", load.per_message,
                                              "Steps in each message; 16 with --capacity");
    AddCount(app, "--connections", load.connections, "Connections to spread the sessions over");
    AddPositiveNumber(app, "--seconds", "How long to measure", [&load](double value) {
      load.seconds = value;
    })->default_str(absl::StrCat(load.seconds));
    CLI::Option* rate =
        AddPositiveNumber(app, "--rate",
                          "Steps a second in all; without it, as fast as they are answered",
                          [&load](double value) { load.rate = value; })
            ->type_name("STEPS");
    CLI::Option* capacity =
        app.add_flag("--capacity", arguments_.capacity,
                     "Find the most streams in real time whose p99 stays under one hop")
            ->excludes(sessions, rate);
    AddPositiveNumber(app, "--hop", "The time between a stream's steps; an audio model has its own",
                      [this](double value) { arguments_.hop_seconds = value; })
        ->needs(capacity);
    app.final_callback([&load, capacity, per_message] {
      // Live streams do not wait for hundreds of others to fill a message.
      if (capacity->count() > 0 && per_message->count() == 0) load.per_message = 16;
    });
    AddJson(app);
    app.footer("Latency counts from when a step was due.");
  }

  Arguments& arguments_;
  int64_t chunk_ = 1;
};

// Returns text such as "gruve sessions open".
std::string ChosenCommand(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return chosen.empty() ? app.get_name() : app.get_name() + " " + ChosenCommand(*chosen.front());
}

// Returns an empty string if the variable is not set.
std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void FillInDefaults(Arguments& arguments) {
  ClientOptions& client = arguments.client;
  ClientExtras& extras = arguments.extras;
  if (extras.token_file.empty()) extras.token = Environment("GRUVE_TOKEN");
  if (!arguments.has_resume_timeout) {
    client.resume_timeout = std::min(client.resume_timeout, client.timeout);
  }
}

}  // namespace

absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv) {
  Arguments arguments;
  if (std::string server = Environment("GRUVE_SERVER"); !server.empty()) {
    arguments.server = std::move(server);
  }
  FlagDefinitions flags(arguments);
  CLI::App app("Runs recurrent networks, from their files or on gruve-server.", "gruve");
  flags.Define(app);
  std::string problem = "a subcommand is required";
  try {
    app.parse(argc, argv);
    FillInDefaults(arguments);
    if (arguments.run != nullptr) return arguments;
  } catch (const CLI::Success& request) {
    app.exit(request, std::cout);
    return Arguments{};
  } catch (const CLI::ParseError& error) {
    problem = error.what();
  }
  // If a required flag is missing because it was mistyped, the typo is the more useful error.
  if (const std::vector<std::string> unknown = app.remaining(true); !unknown.empty()) {
    problem = "unexpected argument " + Quoted(unknown.front());
  }
  return Invalid(problem, " (see ", ChosenCommand(app), " --help)");
}

}  // namespace gruve::command
