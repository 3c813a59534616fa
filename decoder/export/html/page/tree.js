// The tree of calls. Node 0 is the root, and each node comes just before all that is beneath it.

/** @typedef {import("./data.js").Name} Name */

/**
 * For each node.
 * @typedef {{calls: Float64Array, instructions: Float64Array, time: Float64Array}} Costs
 */

export class Tree {
  /**
   * @param {Float64Array} numbers as put_node() in tree.c writes them
   * @param {Name[]} names
   */
  constructor(numbers, names) {
    this.numbers = numbers;
    this.names = [{ text: "all", module: "", isMatch: false }];
    this.depths = [0];
    this.parents = [0];
    this.places = [0];
    const path = [0];
    for (let at = 0; at < numbers.length; at += 3 + 4 * numbers[at + 2]) {
      const depth = numbers[at];
      path[depth] = this.names.length;
      this.names.push(names[numbers[at + 1]]);
      this.depths.push(depth);
      this.parents.push(path[depth - 1]);
      this.places.push(at + 2);
    }
    this.size = this.names.length;
    /** How many nodes each has beneath it, with itself. */
    this.extents = this.totals(new Float64Array(this.size).fill(1));
  }

  /** @returns {Costs} */
  noCosts() {
    const zeros = () => new Float64Array(this.size);
    return { calls: zeros(), instructions: zeros(), time: zeros() };
  }

  /**
   * What each node did itself in the buckets from `first` to before `end`.
   * @param {number} first
   * @param {number} end
   */
  costs(first, end) {
    const { numbers } = this;
    const costs = this.noCosts();
    for (let node = 1; node < this.size; node++) {
      const start = this.places[node] + 1;
      const cells = numbers[start - 1];
      for (let at = start, bucket = 0; at < start + cells; at++) {
        bucket += numbers[at];
        if (bucket < first || bucket >= end) continue;
        costs.calls[node] += numbers[at + cells];
        costs.instructions[node] += numbers[at + 2 * cells];
        costs.time[node] += numbers[at + 3 * cells];
      }
    }
    return costs;
  }

  /**
   * With all beneath each.
   * @param {Float64Array} own
   */
  totals(own) {
    const totals = own.slice();
    for (let node = this.size - 1; node > 0; node--) totals[this.parents[node]] += totals[node];
    return totals;
  }

  /** @param {number} node */
  *children(node) {
    const end = node + this.extents[node];
    for (let child = node + 1; child < end; child += this.extents[child]) yield child;
  }

  /**
   * Each node, or else its ancestor at that depth.
   * @param {number} depth
   */
  cutAt(depth) {
    const nodes = new Uint32Array(this.size);
    for (let node = 1; node < this.size; node++)
      nodes[node] = this.depths[node] <= depth ? node : nodes[this.parents[node]];
    return nodes;
  }

  /**
   * The sum of the outermost frames that match the search.
   * @param {Float64Array} totals
   */
  matched(totals) {
    let sum = 0;
    for (let node = 1; node < this.size; node += this.names[node].isMatch ? this.extents[node] : 1)
      if (this.names[node].isMatch) sum += totals[node];
    return sum;
  }
}
