#include "golden/trace_file.h"

#include <hdf5.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "golden/npy.h"

namespace lockstep {
namespace {

// Turns HDF5's negative results into errors that name the file.
class Checked {
 public:
  explicit Checked(std::string failure) : failure_(std::move(failure)) {
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }

  template <typename T>
  T operator()(T result) const {
    if (result < 0) Refuse("{}", failure_);
    return result;
  }

 private:
  std::string failure_;
};

class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }

  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

// Soft and external links are not followed.
herr_t NoteLink(hid_t /*group*/, const char* name, const H5L_info_t* link, void* names) {
  if (link->type == H5L_TYPE_HARD)
    static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  return 0;
}

herr_t NoteAttribute(hid_t /*owner*/, const char* name, const H5A_info_t* /*info*/, void* names) {
  static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  return 0;
}

void ReadDataset(hid_t object, const std::string& name, const Checked& ok, int64_t& room_bytes,
                 Trace& trace) {
  const H5T_class_t kind = H5Tget_class(*Handle(ok(H5Dget_type(object))));
  const Handle space(ok(H5Dget_space(object)));
  const Handle type(ok(H5Dget_type(object)));
  const bool bfloat16 = kind == H5T_OPAQUE && H5Tget_size(*type) == 2;  // As h5py saves it.
  if ((kind != H5T_INTEGER && kind != H5T_FLOAT && !bfloat16) ||
      H5Sget_simple_extent_type(*space) == H5S_NULL) {
    return;
  }
  std::vector<hsize_t> sizes(ok(H5Sget_simple_extent_ndims(*space)));
  ok(H5Sget_simple_extent_dims(*space, sizes.data(), nullptr));
  double bytes = 4;  // An empty axis counts as one, so that no other can be absurdly long.
  for (const hsize_t size : sizes) bytes *= static_cast<double>(std::max<hsize_t>(size, 1));
  if (bytes > static_cast<double>(room_bytes)) {
    Refuse("{}: with /{} it is larger than the limit of {} GiB", trace.source, Excerpt(name),
           kMaxTraceBytes >> 30);
  }
  room_bytes -= static_cast<int64_t>(bytes);
  Dataset& dataset = trace.datasets[name];
  dataset = {{sizes.begin(), sizes.end()}, kind == H5T_INTEGER, {}};
  dataset.words.resize(ok(H5Sget_simple_extent_npoints(*space)));
  if (dataset.words.empty()) return;
  if (bfloat16) {
    std::vector<uint16_t> halves(dataset.words.size());
    ok(H5Dread(object, *type, H5S_ALL, H5S_ALL, H5P_DEFAULT, halves.data()));
    for (size_t i = 0; i < halves.size(); ++i) dataset.words[i] = uint32_t{halves[i]} << 16;
    return;
  }
  ok(H5Dread(object, dataset.integer ? H5T_NATIVE_INT32 : H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL,
             H5P_DEFAULT, dataset.words.data()));
}

void ReadAttribute(hid_t file, const std::string& name, const Checked& ok, Trace& trace) {
  const Handle attribute(ok(H5Aopen(file, name.c_str(), H5P_DEFAULT)));
  const Handle type(ok(H5Aget_type(*attribute)));
  const Handle space(ok(H5Aget_space(*attribute)));
  if (H5Tget_class(*type) != H5T_STRING || H5Sget_simple_extent_npoints(*space) != 1) return;
  if (ok(H5Tis_variable_str(*type)) > 0) {
    char* text = nullptr;
    ok(H5Aread(*attribute, *type, static_cast<void*>(&text)));
    const std::unique_ptr<void, herr_t (*)(void*)> owner(text, H5free_memory);
    trace.attributes[name] = text == nullptr ? "" : text;
  } else {
    std::vector<char> text(H5Tget_size(*type) + 1);
    ok(H5Aread(*attribute, *type, text.data()));
    trace.attributes[name] = text.data();
  }
}

void WriteDataset(hid_t file, const std::string& name, const Dataset& dataset, const Checked& ok) {
  const Handle with_groups(ok(H5Pcreate(H5P_LINK_CREATE)));
  ok(H5Pset_create_intermediate_group(*with_groups, 1));
  const Handle without_times(ok(H5Pcreate(H5P_DATASET_CREATE)));
  ok(H5Pset_obj_track_times(*without_times, false));
  const std::vector<hsize_t> sizes(dataset.shape.begin(), dataset.shape.end());
  const Handle space(ok(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr)));
  const hid_t type = dataset.integer ? H5T_NATIVE_INT32 : H5T_NATIVE_FLOAT;
  const Handle object(
      ok(H5Dcreate2(file, name.c_str(), type, *space, *with_groups, *without_times, H5P_DEFAULT)));
  if (dataset.words.empty()) return;
  ok(H5Dwrite(*object, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, dataset.words.data()));
}

void WriteAttribute(hid_t file, const std::string& name, const std::string& text,
                    const Checked& ok) {
  const Handle type(ok(H5Tcopy(H5T_C_S1)));
  ok(H5Tset_size(*type, text.size() + 1));
  ok(H5Tset_cset(*type, H5T_CSET_UTF8));
  const Handle space(ok(H5Screate(H5S_SCALAR)));
  const Handle attribute(
      ok(H5Acreate2(file, name.c_str(), *type, *space, H5P_DEFAULT, H5P_DEFAULT)));
  ok(H5Awrite(*attribute, *type, text.c_str()));
}

// Engines dump a batch of one sequence, on the first axis or the second.
Trace WithoutBatchAxes(Trace trace) {
  for (auto& [name, dataset] : trace.datasets) {
    const std::optional<Site> site = SiteOfDataset(name);
    if (!site && name != "tokens" && !name.starts_with("positions_")) continue;
    std::vector<int64_t>& shape = dataset.shape;
    if (shape.size() != 2 + (site ? StageShape(Config(), site->stage).size() : 0)) continue;
    if (shape[0] == 1 || shape[1] == 1) shape.erase(std::ranges::find(shape, 1));
  }
  return trace;
}

}  // namespace

Trace ReadTrace(const Path& path) {
  if (is_directory(path)) return WithoutBatchAxes(ReadNpyFolder(path));
  const MappedFile readable(path);  // Says why a file cannot be opened, which HDF5 does not.
  Trace trace;
  trace.source = path.string();
  const Checked ok(trace.source + ": not an HDF5 file, or a damaged one");
  const Handle file(ok(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)));
  std::vector<std::string> names;
  ok(H5Lvisit(*file, H5_INDEX_NAME, H5_ITER_INC, NoteLink, &names));
  int64_t room_bytes = kMaxTraceBytes;
  for (const std::string& name : names) {
    const Handle object(ok(H5Oopen(*file, name.c_str(), H5P_DEFAULT)));
    if (H5Iget_type(*object) == H5I_DATASET) ReadDataset(*object, name, ok, room_bytes, trace);
  }
  names.clear();
  ok(H5Aiterate2(*file, H5_INDEX_NAME, H5_ITER_INC, nullptr, NoteAttribute, &names));
  for (const std::string& name : names) ReadAttribute(*file, name, ok, trace);
  return WithoutBatchAxes(std::move(trace));
}

// HDF5 builds the file in memory: it cannot close a file on a full disk, and then crashes on exit.
void WriteTrace(const Trace& trace, const Path& path) {
  const Checked ok("out of memory while writing a trace");
  const Handle in_memory(ok(H5Pcreate(H5P_FILE_ACCESS)));
  ok(H5Pset_fapl_core(*in_memory, size_t{1} << 22, false));
  // HDF5 wants a name, and would first read a file that had it.
  const Handle image(ok(H5Fcreate("/dev/null/trace", H5F_ACC_TRUNC, H5P_DEFAULT, *in_memory)));
  for (const auto& [name, dataset] : trace.datasets) WriteDataset(*image, name, dataset, ok);
  for (const auto& [name, text] : trace.attributes) WriteAttribute(*image, name, text, ok);
  ok(H5Fflush(*image, H5F_SCOPE_GLOBAL));
  std::vector<uint8_t> bytes(ok(H5Fget_file_image(*image, nullptr, 0)));
  ok(H5Fget_file_image(*image, bytes.data(), bytes.size()));
  NewFile file(path);
  file.Write(bytes);
  file.Commit();
}

}  // namespace lockstep
