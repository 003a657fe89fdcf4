#include "format/external_data.h"

#include <filesystem>

#include "core/check.h"
#include "core/os_files.h"

namespace tercel {
namespace {

using Path = std::filesystem::path;

bool climbs_out(const Path& relative) { return relative.empty() || *relative.begin() == ".."; }

}  // namespace

ExternalData ExternalData::beside(const std::string& file) {
  const Path folder = Path(file).parent_path();
  ExternalData data(folder.empty() ? "." : folder.string());
  data.model_ = file;
  return data;
}

const os::Bytes& ExternalData::open(std::string_view location) {
  if (const auto known = by_location_.find(location); known != by_location_.end()) return *known->second;
  TERCEL_CHECK(
      !folder_.empty(),
      "its data is in the file \"{}\", which a model loaded from memory cannot reach; load the model "
      "by its path",
      location);
  TERCEL_CHECK(location.find('\0') == std::string_view::npos, ErrorCode::InvalidModel,
               "its external data has a zero byte in its name, so is no file in the model's folder");
  const Path relative = Path(location).lexically_normal();
  TERCEL_CHECK(!relative.has_root_path() && !climbs_out(relative), ErrorCode::InvalidModel,
               "its external data \"{}\" is not a path inside the model's folder", location);
  const std::string path = (folder_ / relative).string();
  TERCEL_CHECK(os::exists(path), ErrorCode::NoSuchFile,
               "its external data \"{}\" is missing; that file must be kept with the model", path);

  // In a Hugging Face cache, the model and its data are both links into one folder of blobs.
  const Path real = os::real_path(path);
  const bool allowed = !climbs_out(real.lexically_relative(os::real_path(folder_))) ||
                       (!model_.empty() && real.parent_path() == Path(os::real_path(model_)).parent_path());
  TERCEL_CHECK(allowed, ErrorCode::InvalidModel,
               "its external data \"{}\" is a link to \"{}\", outside the model's folder", location,
               real.string());

  os::Bytes& file = by_real_path_[real.string()];
  if (!file.owner) file = os::map_file(real.string());
  by_location_.emplace(location, &file);
  return file;
}

}  // namespace tercel
