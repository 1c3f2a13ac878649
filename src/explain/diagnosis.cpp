#include "explain/diagnosis.h"

#include "inventory/units.h"

namespace anytile::explain {
namespace {

using codegen::Note;
using codegen::Waste;
using estimate::Demand;
using estimate::Estimate;
using estimate::Resource;
using fmt::format;

/// Of the time. Less is within the estimate's error.
constexpr double kShareWorthANote = 0.05, kShareWorthAnotherGrid = 0.15;
/// A kernel that would reach less than this share of its roofline gets a note, whatever the cause.
constexpr double kFairShareOfTheRoofline = 0.6;

struct Words {
  const char *name, *cure;
};

Words words_for(Resource resource) {
  constexpr std::array<Words, estimate::kResourceCount> kWords{{
      {"memory bandwidth", ""},
      {"L2 bandwidth", "use larger tiles, so that fewer tile blocks load or update the same data"},
      {"the tensor cores", ""},
      {"shared memory and L1", "use larger tiles for MMAs, and fewer transposes and reductions across rows"},
      {"instruction issue", "do less for each element, or move what does not change out of the loop"},
      {"the special function units", "use fewer divisions, exponentials and conversions of integers"},
      {"latency",
       "give each step more independent work: a larger tile, or more tile blocks with shorter loops"},
      {"the depth of its pipelines",
       "use a tile that lets shared memory hold more stages, or work out its indices with no loads"},
      {"the starting of CTAs", "use larger tiles, and so fewer tile blocks"},
  }};
  return kWords[static_cast<size_t>(resource)];
}

class Diagnosis {
 public:
  Diagnosis(const Estimate& estimate, const codegen::GpuKernelStages& kernel, Sheet& sheet)
      : estimate_(estimate),
        kernel_(kernel),
        sheet_(sheet),
        seconds_(estimate.seconds()),
        busy_(estimate.busy_seconds()) {
    // A warp's way includes its own instructions and MMAs, so where their units are nearly as busy they are
    // the cause.
    const bool is_on_the_way = busy_[1].first > Resource::L2 && busy_[1].first < Resource::Latency;
    if (busy_[0].first == Resource::Latency && is_on_the_way && busy_[1].second > 0.75 * busy_[0].second)
      std::swap(busy_[0], busy_[1]);
  }

  void run() {
    add_facts();
    for (Advice& advice : sheet_.notes) advice.seconds = cost_of(advice);
    std::set<std::pair<Waste, ir::Location>> wastes;
    for (const Demand& demand : estimate_.demands()) wastes.emplace(demand.waste, demand.location);
    for (const Advice& advice : sheet_.notes) wastes.erase({advice.waste, advice.location});
    for (const auto& [waste, location] : wastes)
      if (const std::optional<Note> note = note_on(waste, location)) add_if_costly(*note, kShareWorthANote);
    add_if_costly(note_on_grid(), kShareWorthAnotherGrid);
    add_busiest_line();
    std::ranges::stable_sort(sheet_.notes, std::greater(), &Advice::seconds);
  }

 private:
  void add_facts() {
    const bool is_brief = busy_[0].second < Estimate::overhead();
    sheet_.estimated_seconds = seconds_;
    sheet_.facts.emplace_back(
        "Estimate",
        format("{} on one {}, bound by {}; {:.0f}% of the roofline", inventory::in_units(seconds_, "s"),
               estimate_.gpu().name, is_brief ? "the launch itself" : words_for(busy_[0].first).name,
               100 * estimate_.seconds_on_the_roofline() / seconds_));
    std::vector<std::string> shares;
    for (const auto& [resource, seconds] : busy_)
      if (seconds >= 2 * kShareWorthANote * seconds_)
        shares.push_back(format("{} {:.0f}%", words_for(resource).name, 100 * seconds / seconds_));
    if (!shares.empty()) sheet_.facts.emplace_back("Of that time", format("{}", fmt::join(shares, ", ")));
  }

  double cost_of(const Note& note) const {
    if (note.waste == Waste::SmallGrid) return seconds_ - estimate_.seconds_on_a_full_gpu();
    return note.waste == Waste::None ? 0 : seconds_ - estimate_.seconds_without([&](const Demand& demand) {
      return demand.waste == note.waste && demand.location == note.location;
    });
  }

  void add_if_costly(const Note& note, double least_share) {
    if (const double cost = cost_of(note); cost >= least_share * seconds_)
      sheet_.notes.emplace_back(note, cost);
  }

  /// For a waste that no pass has noted.
  std::optional<Note> note_on(Waste waste, const ir::Location& location) const {
    for (const Note& minor : kernel_.minor_notes)
      if (minor.waste == waste && minor.location == location) return minor;
    if (waste == Waste::Latency)
      return Note{location,
                  "the load is not started ahead, so each trip of its loop waits for it",
                  {"it is small, or its position comes from another load, or its loop holds another loop",
                   "load a larger tile in fewer trips, or launch more tile blocks to wait side by side"},
                  waste};
    if (waste == Waste::SlowerUnit && estimate_.gpu().target == "sm_90")
      return Note{
          location, "the MMA uses mma.sync, not wgmma", {"the target is sm_90", "compile for sm_90a"}, waste};
    if (waste == Waste::LayoutConversion)
      return Note{
          location,
          "a tile moves between threads to change its layout",
          {"this operation wants its elements in other threads than the one that made them",
           "avoid transposing or reshaping computed tiles, and give the arrays that meet here one order"},
          waste};
    return waste == Waste::Conversion ? note_on_conversion(location) : std::nullopt;
  }

  std::optional<Note> note_on_conversion(const ir::Location& location) const {
    std::optional<Note> note;
    ir::walk(kernel_.tiles.body, [&](const ir::Op& op) {
      if (op.family() != ir::Family::Convert || op.location != location) return;
      const ir::Type &from = kernel_.tiles.type(op.operands[0]), &to = kernel_.tiles.type(op.result());
      const std::string_view name = ir::name_of(to.scalar());
      const bool is_by_way_of_f32 = from.scalar() == ir::Scalar::F32 && to.element.bytes() < 4;
      note = {
          location,
          format("each trip of the loop converts {} numbers to {}", to.size(), name),
          {"the threads do that, and any unpacking and scaling, one or two at a time in each tile block that "
           "needs them",
           format("{}if several tile blocks convert the same numbers, give the MMA a larger tile on its "
                  "other side",
                  is_by_way_of_f32
                      ? format("work in {} with no step in f32 if that is precise enough; and ", name)
                      : "")},
          Waste::Conversion};
    });
    return note;
  }

  Note note_on_grid() const {
    const int64_t ctas = estimate_.ctas(), multiprocessors = estimate_.gpu().multiprocessors,
                  places = estimate_.resident_ctas();
    const std::string cure =
        "use smaller tiles, or share the longest loop out over a further axis of the grid";
    if (ctas < places)
      return {{},
              "the grid is too small for the GPU",
              {format("it has {}, and the {} multiprocessors hold {} at once",
                      inventory::counted(ctas, "CTA"), multiprocessors, places),
               cure},
              Waste::SmallGrid};
    return {{},
            "much of the GPU is idle towards the end",
            {format("its {} CTAs run {} at a time, and some finish long after the rest", ctas, places), cure},
            Waste::SmallGrid};
  }

  /// Where the notes so far do not account for a slow kernel.
  void add_busiest_line() {
    double unexplained = seconds_;
    for (const Advice& advice : sheet_.notes) unexplained -= advice.seconds;
    if (estimate_.seconds_on_the_roofline() >= kFairShareOfTheRoofline * unexplained) return;
    const Resource resource = std::ranges::find_if(busy_, [](const auto& entry) {
                                return *words_for(entry.first).cure != '\0';
                              })->first;
    const auto line_of = [](const Demand& demand) {
      return demand.location.empty() ? ir::Location{}
                                     : ir::Location{{demand.location[0].file, demand.location[0].line}};
    };
    std::map<ir::Location, double> by_line;
    double all = 0;
    for (const Demand& demand : estimate_.demands())
      if (demand.resource == resource) by_line[line_of(demand)] += demand.cycles, all += demand.cycles;
    if (by_line.empty()) return;
    const auto busiest =
        std::ranges::max_element(by_line, {}, [](const auto& entry) { return entry.second; });
    const Words words = words_for(resource);
    sheet_.notes.emplace_back(
        Note{busiest->first,
             format("the kernel is held back by {}", words.name),
             {busiest->first.empty() ? "that takes longer than moving its bytes"
                                     : format("this line takes {:.0f}% of that", 100 * busiest->second / all),
              words.cure}},
        seconds_ - estimate_.seconds_without([&](const Demand& demand) {
          return demand.resource == resource && demand.waste == Waste::None;
        }));
  }

  const Estimate& estimate_;
  const codegen::GpuKernelStages& kernel_;
  Sheet& sheet_;
  double seconds_;
  std::vector<std::pair<Resource, double>> busy_;
};

}  // namespace

void diagnose(const Estimate& estimate, const codegen::GpuKernelStages& kernel, Sheet& sheet) {
  Diagnosis(estimate, kernel, sheet).run();
}

}  // namespace anytile::explain
