interface Link<T> {
  readonly value: T;
  previous: Link<T> | undefined;
  next: Link<T> | undefined;
  listed: boolean;
}

/** First in, first out, and any member can leave in constant time. */
export class Queue<T> {
  size = 0;
  private first: Link<T> | undefined = undefined;
  private last: Link<T> | undefined = undefined;

  /** Returns the way to leave, which does nothing once the value is out of the queue. */
  join(value: T): () => void {
    const link: Link<T> = { value, previous: this.last, next: undefined, listed: true };
    if (this.last) this.last.next = link;
    else this.first = link;
    this.last = link;
    this.size++;
    return () => this.remove(link);
  }

  /** The queue must not be empty. */
  shift(): T {
    const link = this.first!;
    this.remove(link);
    return link.value;
  }

  private remove(link: Link<T>): void {
    if (!link.listed) return;
    const { previous, next } = link;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    link.previous = link.next = undefined;
    link.listed = false;
    this.size--;
  }
}
