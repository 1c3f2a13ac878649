#include "collective/agreement.h"

#include "collective/waiting.h"

namespace anytile::collective {
namespace {

/// An intent as it is sent. Its size is fixed, so the ranks can exchange it even when their calls differ.
struct Note {
  bool is_fault = false;
  std::array<char, 1023> characters{};

  Note() = default;
  explicit Note(const Intent& intent) : is_fault(intent.is_fault) {
    intent.text.copy(characters.data(), characters.size() - 1);
  }
  std::string_view text() const { return characters.data(); }
};

template <typename T>
char* bytes(T& object) {
  return reinterpret_cast<char*>(&object);
}

/// One min-reduction of each digest and its complement gives the minimum and the maximum, which are equal
/// only if all ranks agree.
bool all_agree(const Hosts& hosts, const Intent& own) {
  using Bounds = std::array<uint64_t, 2>;
  const uint64_t digest = std::hash<std::string>{}(own.text);
  const Bounds least = lend(own.is_fault ? Bounds{} : Bounds{digest, ~digest}, [&](Bounds& bounds) {
    const detail::Terms minimum{Collective::AllReduce, Reduction::Min};
    hosts.engine->run({minimum, bytes(bounds), bytes(bounds), sizeof bounds, DType::UInt64, sizeof digest},
                      nullptr);
  });
  return least[0] == ~least[1];
}

std::vector<Note> gather_notes(const Hosts& hosts, const Intent& own) {
  std::vector<Note> notes = lend(std::vector(hosts.seat.size + 1, Note(own)), [&](std::vector<Note>& all) {
    hosts.engine->run({{Collective::AllGather}, bytes(all.back()), bytes(all.front()), sizeof(Note)},
                      nullptr);
  });
  notes.pop_back();
  return notes;
}

std::optional<std::string> compare(const Note& sent, int sender, const Note& expected, int receiver) {
  if (sent.is_fault || expected.is_fault) return std::string((sent.is_fault ? sent : expected).text());
  if (sent.text() == expected.text()) return std::nullopt;
  return fmt::format("rank {} called send with {}, but rank {} called receive with {}", sender, sent.text(),
                     receiver, expected.text());
}

}  // namespace

std::optional<std::string> find_objection(const Hosts& hosts, const Intent& own) {
  if (all_agree(hosts, own)) return std::nullopt;
  const std::vector<Note> notes = gather_notes(hosts, own);
  for (const Note& note : notes)
    if (note.is_fault) return std::string(note.text());
  for (size_t rank = 1; rank < notes.size(); ++rank)
    if (notes[rank].text() != notes[0].text())
      return fmt::format("rank 0 called {}, but rank {} called {}", notes[0].text(), rank,
                         notes[rank].text());
  return std::nullopt;
}

void find_objections(const Hosts& hosts, std::optional<Leg>& sending, std::optional<Leg>& receiving) {
  constexpr int kOfferTag = 1, kRequestTag = 2;
  struct Notes {
    Note own_offer, their_request, own_request, their_offer;
  };
  const Notes heard = lend(Notes{}, [&](Notes& notes) {
    Exchange exchange;
    const auto trade = [&](const Leg& leg, Note& own, int own_tag, Note& theirs, int their_tag) {
      own = Note(leg.intent);
      exchange.sends.push_back({leg.peer, bytes(own), sizeof own, own_tag});
      exchange.receives.push_back({leg.peer, bytes(theirs), sizeof theirs, their_tag});
    };
    if (sending) trade(*sending, notes.own_offer, kOfferTag, notes.their_request, kRequestTag);
    if (receiving) trade(*receiving, notes.own_request, kRequestTag, notes.their_offer, kOfferTag);
    hosts.engine->run(exchange, nullptr);
  });
  const int rank = hosts.seat.rank;
  if (sending) sending->objection = compare(heard.own_offer, rank, heard.their_request, sending->peer);
  if (receiving) receiving->objection = compare(heard.their_offer, receiving->peer, heard.own_request, rank);
}

}  // namespace anytile::collective
