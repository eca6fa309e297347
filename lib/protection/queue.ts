/** First in, first out, and any member can leave in constant time. */
export class Queue<T> {
  private readonly places = new Set<{ value: T }>();
  /** Kept between shifts: a new iterator would first walk past every place that was deleted. */
  private front: Iterator<{ value: T }> | undefined = undefined;
  /** The place that `front` has given, and that has not been shifted yet. */
  private head: { value: T } | undefined = undefined;
  private departures = 0;

  get size(): number {
    return this.places.size;
  }

  /** Returns the way to leave, which does nothing once the value is out of the queue. */
  join(value: T): () => void {
    const place = { value };
    this.places.add(place);
    return () => {
      // An idle iterator keeps every table that the Set has outgrown, so it is let go now and then.
      if (!this.places.delete(place) || ++this.departures <= this.size) return;
      this.front = this.head = undefined;
      this.departures = 0;
    };
  }

  /** The queue must not be empty. */
  get first(): T {
    if (!this.head || !this.places.has(this.head))
      this.head = (this.front ??= this.places.values()).next().value;
    return this.head!.value;
  }

  /** The queue must not be empty. */
  shift(): T {
    const { first } = this;
    this.places.delete(this.head!);
    this.head = undefined;
    return first;
  }
}
