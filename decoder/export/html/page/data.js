// What the C half writes into the page. It is private to one version, and no interface.

/**
 * @typedef {object} Packed
 * @property {string} version
 * @property {[name: string | null, module: number][]} functions both numbered from 1
 * @property {(string | null)[]} modules
 * @property {string} tree
 * @property {number} n_folded
 *
 * @typedef {Packed & CaptureMembers} CaptureData
 * @typedef {object} CaptureMembers
 * @property {AboutCapture} about
 * @property {number[]} edges_ns of the buckets; none if there are no times
 * @property {number} bucket_ns
 * @property {number} sample_ns
 * @property {number} grain_ns
 * @property {string} rows
 * @property {[kind: string, detail: string | null][]} states
 * @property {{vcpu: number, uses: string, gaps: string, samples: string}[]} vcpus
 *
 * @typedef {object} AboutCapture the facts of every export, and what `why` says
 * @property {"capture"} kind
 * @property {"instructions" | "time"} weight
 * @property {string} [vm_name]
 * @property {string} [vm_uuid]
 * @property {string} [host]
 * @property {string} [user]
 * @property {string} [reason]
 * @property {string} [scope]
 * @property {string} [process]
 * @property {string} [only_function]
 * @property {string} [trigger]
 * @property {string} [fired]
 * @property {string} [ended]
 * @property {string} [without_pt]
 * @property {string} [no_flow]
 * @property {number} [begin_unix_ns]
 * @property {number} [window_ns]
 * @property {number} [since_ns]
 * @property {number} [until_ns]
 * @property {number} [windows]
 * @property {number} [rounds]
 * @property {number} [rate_hz] if it was sampled
 * @property {number} [samples]
 * @property {boolean} [estimated] it is a period or was sampled, and so has no timeline
 * @property {number} [coverage]
 * @property {number} [events_coverage]
 * @property {string} vcpus
 * @property {number} [instructions]
 * @property {number} [decode_errors]
 * @property {boolean} for_tenant
 * @property {boolean} is_cut
 * @property {{cause: string, count: number, ns: number}[]} gaps
 * @property {string[]} warnings
 * @property {number} n_warnings
 * @property {{share: number, summary: string}[]} [findings]
 * @property {string[]} [not_seen]
 *
 * @typedef {Packed & ComparisonMembers} ComparisonData
 * @typedef {object} ComparisonMembers
 * @property {AboutComparison} about
 * @property {number[][]} changes
 * @property {number} n_changes
 * @property {number} work
 *
 * @typedef {object} AboutComparison as `diff --json` has it
 * @property {"comparison"} kind
 * @property {"instructions" | "time"} weight
 * @property {string} finding
 * @property {number | null} changed
 * @property {string[]} warnings
 * @property {Side} a
 * @property {Side} b
 *
 * @typedef {object} Side
 * @property {string | null} source
 * @property {string | null} vm
 * @property {string | null} host
 * @property {number | null} start_unix_ns
 * @property {number | null} window_ns
 * @property {number | null} coverage
 * @property {boolean} estimated
 * @property {number | null} instructions
 * @property {number | null} samples
 * @property {number} gap_count
 *
 * @typedef {{text: string, module: string, isMatch: boolean}} Name
 */

/** The number of the name of all that was too small to keep. */
export const FOLDED = 0;

/** @type {(data: Packed) => Name[]} */
export function readNames(data) {
  const names = data.functions.map(([name, number]) => {
    const module = data.modules[number - 1] ?? "";
    const text = name ?? (module.startsWith("[") ? module : `[${module || "unknown"}]`);
    return { text, module, isMatch: false };
  });
  return [{ text: "[folded]", module: "", isMatch: false }, ...names];
}

/**
 * Undoes vt_html_pack().
 * @param {string} text
 */
export async function unpack(text) {
  const deflated = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const source = /** @type {ReadableStream} */ (new Response(deflated).body);
  const stream = source.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const numbers = new Float64Array(bytes.reduce((sum, byte) => sum + Number(byte < 128), 0));
  for (let at = 0, index = 0, factor = 1; at < bytes.length; at++) {
    numbers[index] += (bytes[at] & 127) * factor;
    factor *= 128;
    if (bytes[at] < 128) {
      index++;
      factor = 1;
    }
  }
  return numbers;
}
