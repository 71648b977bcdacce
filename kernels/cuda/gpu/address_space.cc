#include "kernels/cuda/gpu/address_space.h"

#include <vector>

#include "kernels/cuda/gpu/calls.h"

namespace lockstep::cuda {
namespace {

void CheckDriver(CUresult status, std::string_view call) {
  if (status == CUDA_SUCCESS) return;
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    throw ResourceError(fmt::format("out of memory on the GPU: {}", call));
  throw SystemError(fmt::format("{}: driver error {}", call, static_cast<int>(status)));
}

}  // namespace

// Addresses and sizes are multiples of the granularity, as cuMemCreate() and cuMemMap() demand.
class AddressSpace::Range final : public Memory {
 public:
  Range(AddressSpace& space, int64_t bytes)
      : space_(space), reserved_(Whole(std::max<int64_t>(bytes, 1))) {
    CheckDriver(space_.reserve_(&start_, reserved_, space_.granularity_, 0, 0),
                "cuMemAddressReserve");
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;

  ~Range() override {
    space_.drain_();
    // A mapping can be undone only as a whole.
    for (size_t i = 1; i < ends_.size(); ++i)
      space_.unmap_(start_ + ends_[i - 1], ends_[i] - ends_[i - 1]);
    space_.free_(start_, reserved_);
    space_.bytes_ -= ends_.back();
  }

  uint8_t* data() const override { return std::bit_cast<uint8_t*>(start_); }

  void Commit(int64_t bytes) override {
    LOCKSTEP_ASSERT(bytes <= reserved_);
    const int64_t more = Whole(bytes) - ends_.back();
    if (more <= 0) return;
    space_.enter_();
    const CUdeviceptr at = start_ + ends_.back();
    CUmemGenericAllocationHandle handle = 0;
    CheckDriver(space_.create_(&handle, more, &space_.properties_, 0), "cuMemCreate");
    const CUresult mapped = space_.map_(at, more, 0, handle, 0);
    space_.release_(handle);  // The mapping keeps the memory.
    CheckDriver(mapped, "cuMemMap");
    const CUmemAccessDesc access{space_.properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult opened = space_.set_access_(at, more, &access, 1);
    if (opened != CUDA_SUCCESS) space_.unmap_(at, more);
    CheckDriver(opened, "cuMemSetAccess");
    ends_.push_back(ends_.back() + more);
    space_.peak_bytes_ = std::max(space_.peak_bytes_, space_.bytes_ += more);
  }

 private:
  int64_t Whole(int64_t bytes) const {
    return RoundUp(bytes, static_cast<int64_t>(space_.granularity_));
  }

  AddressSpace& space_;
  int64_t reserved_;
  CUdeviceptr start_ = 0;
  std::vector<int64_t> ends_ = {0};  // Of the mappings.
};

// As the call was in CUDA 12.0, and has been since.
template <typename Function>
Function* AddressSpace::DriverCall(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  Check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr), name);
#else
  Check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr), name);
#endif
  if (address == nullptr) Refuse("the CUDA driver has no {}", name);
  return reinterpret_cast<Function*>(address);
}

#define LOCKSTEP_DRIVER(name) DriverCall<decltype(name)>(#name)

AddressSpace::AddressSpace(int device, std::function<void()> enter, std::function<void()> drain)
    : enter_(std::move(enter)),
      drain_(std::move(drain)),
      reserve_(LOCKSTEP_DRIVER(cuMemAddressReserve)),
      free_(LOCKSTEP_DRIVER(cuMemAddressFree)),
      create_(LOCKSTEP_DRIVER(cuMemCreate)),
      release_(LOCKSTEP_DRIVER(cuMemRelease)),
      map_(LOCKSTEP_DRIVER(cuMemMap)),
      unmap_(LOCKSTEP_DRIVER(cuMemUnmap)),
      set_access_(LOCKSTEP_DRIVER(cuMemSetAccess)) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = device;
  CheckDriver(LOCKSTEP_DRIVER(cuMemGetAllocationGranularity)(&granularity_, &properties_,
                                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM),
              "cuMemGetAllocationGranularity");
}

std::unique_ptr<Memory> AddressSpace::Reserve(int64_t bytes) {
  enter_();
  return std::make_unique<Range>(*this, bytes);
}

}  // namespace lockstep::cuda
