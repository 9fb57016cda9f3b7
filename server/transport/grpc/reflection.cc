#include "gruve/transport/grpc/reflection.h"

#include <set>
#include <string>

#include "google/protobuf/descriptor.pb.h"
#include "grpc/reflection/v1alpha/reflection.pb.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

void AddWithImports(const FileDescriptor& file, std::set<const FileDescriptor*>& added,
                    ServerReflectionResponse& response) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
  for (int index = 0; index < file.dependency_count(); ++index) {
    AddWithImports(*file.dependency(index), added, response);
  }
}

absl::Status DescribeFile(const FileDescriptor* file, const std::string& name,
                          ServerReflectionResponse& response) {
  if (file == nullptr) return absl::NotFoundError("the server does not know " + Quoted(name));
  std::set<const FileDescriptor*> added;
  AddWithImports(*file, added, response);
  return absl::OkStatus();
}

class Reflection final : public StreamHandler {
 public:
  explicit Reflection(std::set<std::string> services) : services_(std::move(services)) {}

  void Handle(Call& call, Worker& /*worker*/) override {
    ServerReflectionResponse response;
    ServerReflectionRequest& request = *response.mutable_original_request();
    if (const absl::Status status = call.Parse(request); !status.ok()) return call.Fail(status);
    response.set_valid_host(request.host());
    if (const absl::Status status = Reflect(request, response); !status.ok()) {
      response.mutable_error_response()->set_error_code(static_cast<int>(status.code()));
      response.mutable_error_response()->set_error_message(std::string(status.message()));
      call.CountAs(status.code());
    }
    call.Reply(response);
  }

 private:
  absl::Status Reflect(const ServerReflectionRequest& request,
                       ServerReflectionResponse& response) const {
    const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
    switch (request.message_request_case()) {
      case ServerReflectionRequest::kListServices:
        for (const std::string& name : services_) {
          response.mutable_list_services_response()->add_service()->set_name(name);
        }
        return absl::OkStatus();
      case ServerReflectionRequest::kFileByFilename:
        return DescribeFile(pool.FindFileByName(request.file_by_filename()),
                            request.file_by_filename(), response);
      case ServerReflectionRequest::kFileContainingSymbol:
        return DescribeFile(pool.FindFileContainingSymbol(request.file_containing_symbol()),
                            request.file_containing_symbol(), response);
      case ServerReflectionRequest::kAllExtensionNumbersOfType:
        response.mutable_all_extension_numbers_response()->set_base_type_name(
            request.all_extension_numbers_of_type());
        return absl::OkStatus();
      case ServerReflectionRequest::kFileContainingExtension:
        return absl::NotFoundError("no message here has extensions");
      default:
        return Unsupported("the request asks for nothing that reflection gives");
    }
  }

  const std::set<std::string> services_;
};

}  // namespace

void AddReflection(std::vector<Method>& methods) {
  const auto* own = ServerReflectionRequest::descriptor()->file()->service(0);
  std::set<std::string> services = {own->full_name()};
  for (const Method& method : methods) services.insert(method.descriptor->service()->full_name());
  methods.push_back({.descriptor = own->method(0), .new_stream_handler = [services] {
                       return std::make_unique<Reflection>(services);
                     }});
}

}  // namespace gruve
