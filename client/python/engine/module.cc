// The module gruve._engine: LocalModel and LocalSession for gruve/_local.py, which is their only
// caller. _engine.pyi has the signatures.

#include <cxxabi.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <deque>
#include <optional>

#include "gruve/base/error_reasons.h"
#include "gruve/describe/describe.h"
#include "gruve/model/model_of_file.h"
#include "gruve/python/convert.h"
#include "gruve/record/session_rules.h"

namespace gruve::python {
namespace {

void TakeGilBack(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (const abi::__forced_unwind&) {
    // An interpreter that is exiting ends each daemon thread here. To unwind would abort the
    // process, so the thread waits for the exit instead.
    while (true) pause();
  }
}

// Calls `work`, which returns a Status or a StatusOr, and lets other threads run meanwhile.
template <typename Work>
auto WithoutGil(const Work& work) {
  decltype(work()) result;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    result = work();
  } catch (const std::bad_alloc&) {
    result = TooLarge("out of memory");
  } catch (const std::exception& error) {
    result = absl::InternalError(error.what());
  }
  TakeGilBack(thread);
  return result;
}

nb::bytes Serialized(const ModelOfFile& file, const Model& form) {
  const std::string info = ValueOrRaise(DescribeModelOfFile(file, form)).SerializeAsString();
  return nb::bytes(info.data(), info.size());
}

// The GIL guards its members. Only a call that has a Claim may use the LocalSession.
struct Session {
  Session(LocalModel model, LocalSession session)
      : model(std::move(model)),
        id(session.id()),
        position(session.position()),
        open(std::move(session)) {}

  absl::Status Refusal(const char* why) const {
    return absl::FailedPreconditionError(DescribeSession(model.name(), id) + why);
  }

  LocalModel model;
  std::string id;
  uint64_t position;
  std::optional<LocalSession> open;
  bool busy = false;
};

absl::Status ClosedError(const Session& session) {
  return WithReason(kReasonSessionClosed, session.Refusal(" was closed"));
}

// Keeps other threads from a session while the GIL is released.
class Claim {
 public:
  explicit Claim(Session& session) : session_(session) {
    if (session.busy) Raise(session.Refusal(" is in use by another call"));
    if (!session.open) Raise(ClosedError(session));
    session.busy = true;
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (session_.open) session_.position = session_.open->position();
    session_.busy = false;
  }

  LocalSession* get() const { return &*session_.open; }
  LocalSession* operator->() const { return get(); }

 private:
  Session& session_;
};

nb::dict Step(Session& session, const nb::dict& inputs, bool finishes) {
  const BorrowedArrays arrays(inputs);
  const Claim claim(session);
  return ToArrays(ValueOrRaise(
      WithoutGil([&] { return finishes ? claim->Finish() : claim->Step(arrays.tensors()); })));
}

nb::list StepAll(const std::vector<Session*>& sessions, const nb::dict& inputs, bool finishes) {
  const BorrowedArrays arrays(inputs);
  std::deque<Claim> claims;
  std::vector<LocalSession*> claimed;
  claimed.reserve(sessions.size());
  for (Session* session : sessions) claimed.push_back(claims.emplace_back(*session).get());
  const auto results = ValueOrRaise(WithoutGil([&] {
    return finishes ? LocalSession::FinishAll(claimed)
                    : LocalSession::StepAll(claimed, arrays.tensors());
  }));
  nb::list rows;
  for (const absl::StatusOr<NamedTensors>& outputs : results) {
    rows.append(outputs.ok() ? ToArrays(*outputs) : ErrorOf(outputs.status()));
  }
  return rows;
}

nb::dict Forecast(Session& session, const nb::dict& inputs, int64_t frames,
                  const std::string& output, const std::string& input) {
  const BorrowedArrays arrays(inputs);
  const Claim claim(session);
  return ToArrays(ValueOrRaise(
      WithoutGil([&] { return claim->Forecast(arrays.tensors(), frames, output, input); })));
}

void SetState(Session& session, const nb::dict& state) {
  const BorrowedArrays arrays(state);
  const Claim claim(session);
  const absl::Status status = WithoutGil([&] { return claim->SetState(arrays.tensors()); });
  if (!status.ok()) Raise(status);
}

void Close(Session& session) {
  if (!session.open) return;
  const Claim claim(session);
  session.open.reset();
}

void DefineSession(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def_ro("id", &Session::id)
      .def_ro("position", &Session::position)
      .def("sample_rate", [](Session& self) { return Claim(self)->sample_rate(); })
      .def("describe_model",
           [](Session& self) {
             return Serialized(ContentsOf(self.model), ModelOf(*Claim(self).get()));
           })
      .def("step", Step)
      .def("forecast", Forecast)
      .def("get_state",
           [](Session& self) { return ToArrays(ValueOrRaise(Claim(self)->GetState())); })
      .def("set_state", SetState)
      .def("fork",
           [](Session& self, const std::string& id) {
             return Session(self.model, ValueOrRaise(Claim(self)->Fork(id)));
           })
      .def("export",
           [](Session& self) {
             const std::string record = Claim(self)->Export();
             return nb::bytes(record.data(), record.size());
           })
      .def("close", Close);
  module.def("step_all", StepAll);
}

LocalModel Load(const std::filesystem::path& path, const std::string& name,
                const std::string& engine, const std::string& precision) {
  const LocalModelOptions options = {name, ValueOrRaise(ParseEngine(engine)),
                                     ValueOrRaise(ParsePrecision(precision))};
  return ValueOrRaise(WithoutGil([&] { return LocalModel::Load(path, options); }));
}

nb::tuple Infer(const LocalModel& model, const nb::dict& inputs, bool with_states) {
  const BorrowedArrays arrays(inputs);
  NamedTensors states;
  const NamedTensors outputs = ValueOrRaise(WithoutGil([&] {
    return with_states ? model.InferWithStates(arrays.tensors(), states)
                       : model.Infer(arrays.tensors());
  }));
  return nb::make_tuple(ToArrays(outputs), ToArrays(states));
}

Session OpenSession(const LocalModel& model, const std::string& id, const nb::dict& state) {
  const BorrowedArrays arrays(state);
  return {model, ValueOrRaise(WithoutGil([&] {
            return model.OpenSession({id, arrays.tensors()});
          }))};
}

Session ImportSession(const LocalModel& model, const nb::bytes& record) {
  const std::string_view bytes(record.c_str(), record.size());
  return {model, ValueOrRaise(WithoutGil([&] { return model.ImportSession(bytes); }))};
}

void DefineModel(nb::module_& module) {
  nb::class_<LocalModel>(module, "Model")
      .def("describe",
           [](const LocalModel& self) {
             return Serialized(ContentsOf(self), *ContentsOf(self).compiled.model);
           })
      .def("infer", Infer)
      .def("open_session", OpenSession)
      .def("import_session", ImportSession);
  module.def("load", Load);
}

}  // namespace
}  // namespace gruve::python

NB_MODULE(_engine, module) {
  // Daemon threads and exception tracebacks may hold sessions when the interpreter exits.
  nanobind::set_leak_warnings(false);
  gruve::python::DefineSession(module);
  gruve::python::DefineModel(module);
}
